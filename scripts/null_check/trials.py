"""Count the false verdicts of `normlab ablate` on a change that only reseeds the init.

    python scripts/null_check/trials.py [--trials 40] [SETTING ...]

No two trials share a seed. It fails if more than a tenth of them answer better or worse.
"""

import argparse
import io
import os
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from normlab.ablations.design import design_of
from normlab.ablations.runner import Runner
from normlab.ablations.verdict import ablate
from normlab.config.overrides import spell

CHEAP = [
    "data=builtin",
    "depth=2",
    "seq_len=32",
    "steps=300",
    "lr=0.008",
    "eval.tokens=4096",
    "judge.margin=0.1",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("settings", nargs="*", help=f"on top of {' '.join(CHEAP)}")
    flags, verdicts = parser.parse_args(), Counter()
    os.chdir(Path(__file__).parent)
    for seed in range(flags.trials):
        with tempfile.TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
            on = [*CHEAP, *flags.settings, f"seed={seed}", spell("out", out)]
            design = design_of(["placement=reseeded"], on)
            found = ablate(design, Runner(design).train)
        if found.difference is None:
            sys.exit(f"This set-up tests nothing. {found.reason}")
        verdicts[found.verdict] += 1
        print(f"{seed}: {found.verdict}, {found.difference:+.3f} on {found.difference.n} seeds", flush=True)
    print(", ".join(f"{amount} {verdict}" for verdict, amount in verdicts.most_common()))
    return int(verdicts["better"] + verdicts["worse"] > flags.trials / 10)


if __name__ == "__main__":
    sys.exit(main())
