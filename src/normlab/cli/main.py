"""The `normlab` command. Each sub-command is a module with `main(argv) -> exit code`, imported on use."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from normlab import __version__
from normlab.errors import NormlabError

COMMANDS = {
    "train": ("train", "train one run, or a sweep (with -m or an experiment)"),
    "ablate": ("ablate", "judge one change against its baseline, each at its own best rate"),
    "report": ("report", "write the dashboard of some runs"),
    "compare": ("compare", "print the comparison table of some runs"),
    "explain": ("explain", "say what went wrong in a run, where and in which order"),
    "inspect": ("inspect", "diagnose a checkpoint: its layers, and whether it survives fp16 and bf16"),
    "export": ("export", "write a run's model and tokenizer as a folder that transformers loads"),
    "scan": ("scan", "measure methods and depths at initialisation, without training"),
    "coord-check": ("coord_check", "check that activations keep their size as width or depth grows"),
    "frontier": ("frontier", "find the highest learning rate at which each configuration learns"),
    "forecast": ("forecast", "forecast the rates at which a deeper model will learn"),
    "list": ("list_methods", "list the methods with their formulas"),
    "check": ("check", "check a method for common implementation errors"),
}
BAD_INPUT = 2
INTERRUPTED = 130


def usage() -> str:
    commands = "\n".join(f"  {name:<12} {purpose}" for name, (_, purpose) in COMMANDS.items())
    return f"usage: normlab COMMAND [ARGS]\n\n{commands}\n\n`normlab COMMAND --help` says more."


def main(argv: Sequence[str] | None = None) -> int:
    # Or Python would spend its last tenths of a second collecting the modules that it has imported.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe with a narrow encoding must not crash on a Chinese path.
            stream.reconfigure(errors="backslashreplace")
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"normlab {__version__}" if command == "--version" else usage())
        return 0
    if command not in COMMANDS:
        print(f"There is no command {command!r}.\n\n{usage()}", file=sys.stderr)
        return BAD_INPUT
    try:
        return int(import_module(f"normlab.cli.{COMMANDS[command][0]}").main(arguments))
    except NormlabError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has left; without this Python complains again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
