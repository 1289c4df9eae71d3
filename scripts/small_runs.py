"""What scorecard.py and faults.py share: small runs on the built-in text and on three files."""

import argparse
import shlex
from pathlib import Path

from normlab.config.compose import compose
from normlab.config.parse import single_values
from normlab.runs import Run
from normlab.trainer.launch import launch

COMMON = ["logger=none", "threads=1", "depth=4", "width=32", "steps=150", "eval.tokens=4096"]


def parse_arguments(description, out):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", type=Path, metavar="TEXT_FILE", help="texts 1, 2 and 3")
    parser.add_argument(
        "--out", type=Path, default=Path(out), help="runs that are here are not trained again"
    )
    return parser.parse_args()


def rows(name):
    """The lines of scripts/runs/NAME.txt, split at their bars."""
    lines = (Path(__file__).parent / "runs" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [[cell.strip() for cell in line.split("|")] for line in lines if line and not line.startswith("#")]


def train(arguments, text, *settings):
    """Text 0 is the built-in one, which also stands in for a file that was not given."""
    asked = single_values([*COMMON, *" ".join(settings).split()]) | {"out": str(arguments.out)}
    if 0 < int(text) <= len(arguments.texts):
        asked["data.path"] = str(arguments.texts[int(text) - 1])
    return Run(launch(compose(asked)).path)


def train_as_typed(command):
    """A command that `normlab explain` printed."""
    return Run(launch(compose(single_values(shlex.split(command)[2:]))).path)


def share(right, made):
    return f"{right} of {made}" + (f" ({right / made:.0%})" if made else "")
