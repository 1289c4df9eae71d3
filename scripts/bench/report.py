"""Time and size of the dashboard, and what the mirrors add to a step. Needs 1 GB of temporary disk.

The histories are made up, with every statistic and with noise of 10%, which compresses badly.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from normlab.loggers import open_mirrors
from normlab.runs import RunWriter

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
import synthetic

REPEATS = 3
DETAIL_EVERY = SYNC_EVERY = 10


def make_sweep(folder: Path, runs: int, depth: int, steps: int) -> None:
    grid = itertools.product(range(10), [1e-4, 3e-4, 1e-3, 3e-3, 1e-2], ["pre", "post", "deep", "keel"])
    for index, (seed, lr, placement) in enumerate(itertools.islice(grid, runs)):
        outcome = "stalled" if placement == "post" and lr >= 1e-3 else "learned"
        settings = {"placement": placement, "lr": lr, "seed": seed, "depth": depth, "steps": steps}
        synthetic.make_run(folder / str(index), outcome, seldom_every=DETAIL_EVERY, **settings)


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def page_row(runs: int, depth: int, steps: int, repeats: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        make_sweep(Path(folder), runs, depth, steps)
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "normlab", "report", folder], check=True, stdout=subprocess.DEVNULL
            )
            seconds.append(time.perf_counter() - start)
        size = (Path(folder) / "report.html").stat().st_size
    return f"| {runs} | {depth:,} | {steps:,} | {spread(seconds, 1)} | {size / 1e6:.1f} |"


def mirror_costs(logger: str, depth: int, steps: int) -> tuple[float, float]:
    """Milliseconds a step, and seconds to open and close."""
    metrics, layers = synthetic.history(steps, depth)
    details = np.repeat(layers[..., :1], len(synthetic.SELDOM), axis=-1)
    with tempfile.TemporaryDirectory() as folder, RunWriter(Path(folder)) as writer:
        writer.begin(synthetic.settings(logger=logger, depth=depth, steps=steps))
        start = time.perf_counter()
        mirrors = open_mirrors(writer.path, sys.exit)
        ends, syncing = time.perf_counter() - start, 0.0
        for step in range(0, steps, SYNC_EVERY):
            synthetic.append(writer, metrics, layers, step, step + SYNC_EVERY)
            writer.append("details", synthetic.SELDOM, [step + 1], details[[step]])
            start = time.perf_counter()
            mirrors.sync()
            syncing += time.perf_counter() - start
        writer.update(status="finished", steps_done=steps)
        start = time.perf_counter()
        mirrors.close()
        return 1000 * syncing / steps, ends + time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a toy size")
    quick = parser.parse_args().quick
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    os.environ.update({f"WANDB_X_DISABLE_{probe}": "true" for probe in ("STATS", "META", "MACHINE_INFO")})
    repeats = 1 if quick else REPEATS

    print("| Runs | Layers | Steps | `normlab report`, seconds | Page, MB |\n|---:|---:|---:|---:|---:|")
    sizes = [(200, 48, 2000), (12, 48, 2000), (12, 48, 20_000), (1, 1000, 2000)]
    for size in [(4, 6, 100)] if quick else sizes:
        print(page_row(*size, repeats), flush=True)

    print("\n| Logger | Layers | ms a step | Open and close, first run in a process, s | Later runs, s |")
    print("|---|---:|---:|---:|---:|")
    for logger in ("tensorboard", "wandb"):
        first, *later = (mirror_costs(logger, 48, 50 if quick else 300) for _ in range(repeats + 1))
        per_step, ends = (spread(list(costs), 2) for costs in zip(*later, strict=True))
        print(f"| {logger} | 48 | {per_step} | {first[1]:.2f} | {ends} |", flush=True)


if __name__ == "__main__":
    main()
