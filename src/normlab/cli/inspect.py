"""`normlab inspect MODEL`: diagnose a checkpoint without training."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rich.console import Console

from normlab.judge.formatting import printable
from normlab.report.own_files import refuse_other_page

_DESCRIPTION = """\
Measure each layer of a checkpoint on real text, and say whether it survives fp16 and bf16. Nothing is trained.

  normlab inspect google/flan-t5-small
  normlab inspect out/checkpoint-500 --text sample.txt --format json
"""
_PAGE = Path("inspect.html")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "normlab inspect",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a Hub id, a folder that transformers saved, a run of normlab, or a Probe's evidence.pt",
    )
    add(
        "--text",
        metavar="FILE",
        help="a plain text to run it on (default: built-in English, or a run's own text)",
    )
    add("--tokens", type=int, metavar="N", help="how many tokens to read (default: 256, or 2048 of --text)")
    add("--step", type=int, help="which checkpoint of a run (default: the latest)")
    add("--device", help="such as cuda (default: cpu)")
    add("--trust-remote-code", action="store_true", help="run the code that comes with the checkpoint")
    add("--format", choices=("text", "json"), default="text")
    add("-o", "--output", type=Path, metavar="FILE", help=f"the page (default: {_PAGE}; with json, none)")
    flags = parser.parse_args(argv)
    page = flags.output or (_PAGE if flags.format == "text" else None)
    if page is not None:
        page = page.expanduser() / _PAGE if page.expanduser().is_dir() else page.expanduser()
        refuse_other_page(page)

    from normlab.api.inspecting import inspect

    # Whatever a model's code prints must not end up in the JSON.
    with Console(stderr=True).status("Inspecting") as status, redirect_stdout(sys.stderr):
        found = inspect(
            flags.model,
            text=flags.text,
            tokens=flags.tokens,
            step=flags.step,
            device=flags.device,
            trust_remote_code=flags.trust_remote_code,
            on_stage=lambda stage: status.update(f"Inspecting: {stage}"),
        )
    if flags.format == "json":
        print(json.dumps(found.to_dict(), indent=2))
    else:
        found.print(Console())
    if page is not None:
        print("Wrote", printable(str(found.save_page(page))), file=sys.stderr)
    return 0
