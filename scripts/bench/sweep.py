"""A 12-run sweep against a shell loop, the further gain of stop_dead, and memory over 100 short runs.

python scripts/bench/sweep.py [--quick] [--repeats N]
"""

import argparse
import contextlib
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import psutil

from normlab import load_runs
from normlab.config.compose import compose
from normlab.data import load_corpus
from normlab.sweeps.slots import usable_cores

TRAIN = [sys.executable, "-m", "normlab", "train", "recipe=classic"]
# Without warm-up this rate kills the deep Post-LN runs, which gives stop_dead something to stop.
SETTINGS = [
    "device=cpu",
    "steps=100",
    "batch_size=8",
    "warmup=0",
    "lr=1e-2",
    "rope_base=100",
    "mask_rate=0.15",
]
GRID = {"placement": ["pre", "post"], "depth": [4, 12], "seed": [0, 1, 2]}
TOY = ["device=cpu", "depth=2", "width=16", "seq_len=16", "batch_size=4", "steps=5", "eval.tokens=256"]
# Each run of the shell loop may use all the cores, as it would for a user.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
SAMPLE_EVERY_S = 0.1


def timed(commands: list[list[str]], folder: str) -> tuple[float, list]:
    out = tempfile.mkdtemp(dir=folder)
    began = time.perf_counter()
    for command in commands:
        subprocess.run(
            [*TRAIN, *command, f"out={out}"], env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL
        )
    return time.perf_counter() - began, load_runs(out)


def speed(settings: list[str], grid: dict[str, list], repeats: int, folder: str) -> None:
    cells = itertools.product(*([f"{key}={value}" for value in values] for key, values in grid.items()))
    sweep = ["-m", *settings, *(f"{key}={','.join(map(str, values))}" for key, values in grid.items())]
    ways = {
        "shell loop": [[*settings, *cell] for cell in cells],
        "sweep": [sweep],
        "sweep, stop_dead=true": [[*sweep, "stop_dead=true"]],
    }
    rounds = [{way: timed(commands, folder) for way, commands in ways.items()} for _ in range(repeats)]
    seconds = {way: [one[way][0] for one in rounds] for way in ways}
    loop = statistics.median(seconds["shell loop"])
    print(
        "| How | Runs | Stopped as dead | Steps | Seconds | Sooner than the loop |\n|---|---|---|---|---|---|"
    )
    for way, times in seconds.items():
        runs, median = rounds[0][way][1], statistics.median(times)
        stopped = sum(run.summary["status"] == "stopped" for run in runs)
        spread = f" ({min(times):.1f} to {max(times):.1f})" * (repeats > 1)
        steps = sum(run.last_step for run in runs)
        print(f"| {way} | {len(runs)} | {stopped} | {steps} | {median:.1f}{spread} | {loop / median:.2f}x |")


def resident(process: psutil.Process) -> float:
    with contextlib.suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0.0


def memory(count: int, folder: str) -> None:
    command = [*TRAIN, "-m", *TOY, f"seed=range({count})", f"out={tempfile.mkdtemp(dir=folder)}"]
    process = psutil.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    over = [0]

    def follow() -> None:
        for line in process.stdout:
            over[0] += bool(re.match(r"\[ *\d+/", line))

    threading.Thread(target=follow, daemon=True).start()
    quarters = [[0.0, 0.0] for _ in range(4)]
    while process.poll() is None and (done := over[0]) < count:
        now = resident(process), max(map(resident, process.children(recursive=True)), default=0)
        # The page, which grows with the runs, is written after the last of them.
        if over[0] < count:
            quarters[4 * done // count] = list(map(max, quarters[4 * done // count], now))
        time.sleep(SAMPLE_EVERY_S)
    if process.wait():
        sys.exit("The sweep failed.")
    print("| Short runs | Peak of the sweep's process, MB | Peak of its largest child, MB |\n|---|---|---|")
    for index, (own, child) in enumerate(quarters):
        print(f"| {index * count // 4 + 1} to {(index + 1) * count // 4} | {own:.0f} | {child:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a toy size, to see that it works")
    parser.add_argument(
        "--repeats", type=int, default=1, help="of the timings; gives medians and their range"
    )
    flags = parser.parse_args()

    # Or the first command alone would pay for the tokens.
    load_corpus(compose({}))
    print(f"{usable_cores()} cores. A sweep's time includes its table and its page.\n")
    with tempfile.TemporaryDirectory() as folder:
        speed(*((TOY, {"seed": [0, 1]}) if flags.quick else (SETTINGS, GRID)), flags.repeats, folder)
        print()
        memory(12 if flags.quick else 100, folder)


if __name__ == "__main__":
    main()
