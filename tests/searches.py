"""Frontier searches of made-up loss landscapes, as run folders."""

import math
import tempfile
from pathlib import Path

from normlab.runs import Run
from normlab.sweeps.frontier import Search
from synthetic import FLOOR, make_run


def trial(folder, depth, lr, highest, best, gain=1.0, slowest=0.0, **changes):
    """It diverges above `highest` and is too slow under `slowest`. Between them its loss is a parabola in log lr."""
    under = gain / 2 * (2 - math.log(lr / best) ** 2 / 50) if lr >= slowest else 0.0
    outcome = "diverged" if lr > highest else "learned" if under >= 0.25 else "stalled"
    summary = {"outcome": outcome, "val_loss": None if lr > highest else FLOOR - under}
    fate = "diverged" if lr > highest else "learned"
    path = Path(tempfile.mkdtemp(dir=folder))
    return Run(make_run(path, fate, gain=under, summary=summary, depth=depth, lr=lr, **changes))


def search(folder, depth, highest, best=None, first=1e-3, **landscape):
    runs, rate = [], first
    while rate:
        runs.append(trial(folder, depth, rate, highest, best or highest / 4, **landscape))
        rate = Search(low=1e-4, best=True).after(runs)
    return runs


def searches(folder, highest, **landscape):
    """`highest` maps each depth to its highest rate."""
    return [run for depth, rate in highest.items() for run in search(folder, depth, rate, **landscape)]
