"""`normlab scan ARGS`: statistics at initialisation across depths and methods, without training."""

import argparse
import os
import textwrap
from pathlib import Path

from normlab.config import Config, meaning_of
from normlab.config.overrides import key_of
from normlab.errors import ConfigError, NormlabError

_DESCRIPTION = """\
Measure methods and depths at initialisation, without training. The settings are those of `normlab train`.

  normlab scan placement=pre,post,deep depth=6,48,200,1000
  normlab scan placement=post init=xavier,normal depth=6,12,48 seed=0,1,2
"""
_FORMATS = ("png", "pdf", "csv")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "normlab scan",
        usage="%(prog)s [-o FILE] [key=value,value ...]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("scan"),
        metavar="FILE",
        help="write FILE.png, FILE.pdf and FILE.csv (scan)",
    )
    # A scan always sweeps, but a line copied from `train` should work.
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    flags, overrides = parser.parse_known_args(argv)
    _refuse_training_settings(overrides)

    from normlab.sweep.grid import expand

    grid = expand(overrides)
    _scan(grid.configs, grid.notes, _stem(flags.output))
    return 0


def _refuse_training_settings(overrides: list[str]) -> None:
    for key in (key_of(override).lstrip("+") for override in overrides):
        # A misspelt key gets a better message later.
        known = key.partition(".")[0] in Config.model_fields or key.startswith(("hydra.", "hydra/"))
        if known and "scan" not in meaning_of(key).also_in:
            hint = " -o says where its files go." if key == "out" else ""
            raise ConfigError(f"{key} has no effect on a scan, which trains nothing.{hint}")


def _stem(output: Path) -> Path:
    """Checked before the measuring, which takes a while."""
    output = output.expanduser()
    stem = output / "scan" if output.is_dir() else output
    stem = stem.with_suffix("") if stem.suffix.lower()[1:] in _FORMATS else stem
    existing = next(parent for parent in stem.absolute().parents if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ConfigError(f"-o {output}: cannot write into {existing}. Choose another place.")
    return stem


def _scan(configs: list[Config], notes: list[str], stem: Path) -> None:
    from rich.console import Console
    from rich.text import Text

    from normlab.judge.formatting import printable
    from normlab.report import scan as report
    from normlab.report.tables import print_table
    from normlab.sweep.scan import scan

    errors, said = Console(stderr=True), set()

    def note(line: str) -> None:
        if line not in said:
            said.add(line)
            errors.print(Text(printable(line)), soft_wrap=True)

    for line in [*notes, *(line for config in configs for line in config.notes)]:
        note(line)
    with errors.status(f"Scanning: 0 of {len(configs)} done") as status:
        frame = scan(configs, note, lambda done: status.update(f"Scanning: {done} of {len(configs)} done"))
    print_table(report.table(frame), Console())
    print(textwrap.fill(report.READING, 100))
    try:
        paths = report.figure(frame).save(stem, _FORMATS)
    except OSError as error:
        raise NormlabError(f"Cannot write {stem}.png: {error.strerror}. Choose another -o.") from error
    print("Wrote", printable(", ".join(map(str, paths))))
