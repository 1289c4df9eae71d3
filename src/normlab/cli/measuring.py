"""What `scan`, `coord-check` and `forecast` share: each prints a table and writes a figure."""

import argparse
import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normlab.errors import ConfigError
from normlab.report.own_files import OwnFiles

if TYPE_CHECKING:
    from normlab.report.figures import Plot
    from normlab.sweeps.grid import Grid

_FORMATS = ("png", "pdf", "csv")


def parse(
    command: str, description: str, argv: list[str], usage: str = "[key=value,value ...]"
) -> tuple[Path, list[str]]:
    """The path of the figure without its suffix, and the overrides."""
    parser = argparse.ArgumentParser(
        f"normlab {command}",
        usage=f"%(prog)s [-o FILE] {usage}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    writes = f"write FILE.png, FILE.pdf and FILE.csv (default: {command})"
    parser.add_argument("-o", "--output", type=Path, default=Path(command), metavar="FILE", help=writes)
    # These commands always sweep, but a line copied from `train` should work.
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    flags, overrides = parser.parse_known_args(argv)

    # Checked before the measuring, which takes a while.
    output = flags.output.expanduser()
    stem = output / command if output.is_dir() else output
    stem = stem.with_suffix("") if stem.suffix.lower()[1:] in _FORMATS else stem
    existing = next(parent for parent in stem.absolute().parents if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ConfigError(f"-o {output}: cannot write into {existing}. Choose another place.")
    _own_files(stem).refuse_others(f"{stem.name}.{suffix}" for suffix in _FORMATS)
    return stem, overrides


def _own_files(stem: Path) -> OwnFiles:
    return OwnFiles(stem.parent, ".normlab-figures.json", "-o")


def measure_and_show(grid: "Grid", measure: Callable[..., Any], report: Any, stem: Path) -> None:
    """`report` is a module with `table`, `figure` and `READING` for what `measure` returns."""
    from rich.console import Console

    from normlab.api.scanning import measured
    from normlab.report.tables import print_table

    found = measured(grid, measure)
    print_table(report.table(found), Console())
    print(textwrap.fill(report.READING, 100))
    save(report.figure(found), stem)


def save(plot: "Plot", stem: Path) -> None:
    from normlab.judge.formatting import printable

    paths = _own_files(stem).write(lambda scratch: plot.save(scratch / stem.name, _FORMATS))
    print("Wrote", printable(", ".join(map(str, paths))))
