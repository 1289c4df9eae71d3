"""`normlab check ARGS`: the conformance checks, on any method."""

import argparse
import shutil
import textwrap
from collections import Counter

from normlab.errors import Refused

_DESCRIPTION = """\
Check a method for common implementation errors. Padding and later tokens must not affect its predictions,
it must stay finite in half precision, and it must give the same result with activation checkpointing,
after saving and loading, and when compiled.
The checks run on the CPU and train nothing. The exit code is 1 if a check fails.

  normlab check norm=my_norm
  normlab check placement=my_placement norm=layernorm,batchnorm
"""
_LABELS = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="normlab check", description=_DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="the model's settings, as for train"
    )
    overrides = parser.parse_args(argv).overrides

    from normlab.config.keys import FIELDS
    from normlab.config.overrides import key_of
    from normlab.sweeps.grid import expand

    grid = expand(overrides)
    taken = [key for key, (_, meaning) in FIELDS.items() if "check" in meaning.also_in]
    for override in overrides:
        if key_of(override).lstrip("+").partition(".")[0] not in taken:
            raise Refused(f"{override} has no effect on the checks. They take: {', '.join(taken)}.")
    for note in grid.notes:
        print(note)

    from normlab.conformance import CHECKS, run_check

    counts: Counter[str] = Counter()
    width = min(max(shutil.get_terminal_size().columns, 60), 140)
    for config in grid.configs:
        print(" ".join(config.overrides) or "The default model")
        for name in CHECKS:
            result = run_check(name, config)
            counts[result.status] += 1
            lead = f"  {_LABELS[result.status]:<8} {name:<11} "
            lines = textwrap.wrap(
                result.message, width - len(lead), break_long_words=False, break_on_hyphens=False
            )
            print(lead + f"\n{' ' * len(lead)}".join(lines), flush=True)
    print(", ".join(f"{counts[status]} {status}" for status in _LABELS if counts[status]) + ".")
    return int(counts["failed"] > 0)
