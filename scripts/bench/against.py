"""The deep step of this checkout against that of another, such as `git worktree add ../before COMMIT`."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from lockstep import print_table, race


def deep_step(checkout, pause):
    """Each checkout runs through its own benchmark code, which knows where its modules lie."""
    os.chdir(checkout)
    sys.path[:0] = [str(checkout / "src"), str(checkout / "scripts" / "bench")]
    import contenders

    contenders.normlab([*contenders.DEEP, *contenders.STEPS_ONLY, "device=cpu"], pause)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    checkouts = {"other": options.other.resolve(), "this": Path(__file__).resolve().parents[2]}
    other, this = race(
        {name: partial(deep_step, path) for name, path in checkouts.items()}, options.turns, 2
    ).values()
    header = ["other, ms a step", "this checkout", "this over the other"]
    print_table(header, [[other, this, f"{this.over(other) - 1:+.1%}"]])


if __name__ == "__main__":
    main()
