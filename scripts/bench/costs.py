"""What recording, a norm, a dead run, a busy machine, depth, length and start-up cost."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import contenders
from contenders import DEEP, STEPS_ONLY
from lockstep import print_table, race

MB = 1e6
RECORDING_RACES = 7
UNRECORDED = ["probe.every=0", "logger=none"]


def ours(*overrides):
    return partial(contenders.normlab, overrides)


def recording(small):
    """Whole runs, so that the occasional probes and those at the end count too.

    Two like processes can differ by a few percent throughout, so the race is run several times.
    """
    runs = {"plain": ours(*DEEP, *small, *UNRECORDED), "recorded": ours(*DEEP, *small)}
    races = [race(runs, warm_up=0).values() for _ in range(RECORDING_RACES)]
    costs = {
        "the median second of a run": [recorded.over(plain) - 1 for plain, recorded in races],
        "the whole run": [recorded.seconds / plain.seconds - 1 for plain, recorded in races],
    }
    added = statistics.median(recorded.seconds - plain.seconds for plain, recorded in races)
    print(
        f"\nRecording adds {added:.1f} s to {statistics.median(plain.seconds for plain, _ in races):.1f} s."
    )
    rows = [
        [name, f"{statistics.median(more):+.1%}", ", ".join(f"{one:+.1%}" for one in more)]
        for name, more in costs.items()
    ]
    print_table(["default probes and TensorBoard over none, depth 48", "median", "each race"], rows)


def norms_and_death(small):
    shape = [*DEEP, *STEPS_ONLY, *small[:1]]
    runs = {
        "Pre-LN, LayerNorm": ours(*shape),
        "Pre-LN, RMSNorm": ours(*shape, "norm=rmsnorm"),
        "Post-LN, alive (lr=1e-6)": ours(*shape, "placement=post", "lr=1e-6"),
        "Post-LN, dead": ours(*shape, "placement=post"),
    }
    # Post-LN dies in its first twenty steps.
    timings = race(runs, turns=3 if small else 11, warm_up=5)
    names = list(timings)
    rows = [
        [
            name,
            timings[name],
            f"{timings[name].over(timings[names[index - 1]]) - 1:+.1%}" * (index % 2),
        ]
        for index, name in enumerate(names)
    ]
    print_table(["depth 48", "ms a step, median (quartiles)", "against the line above"], rows)


def busy_machine(small):
    """Whole runs, while as many other processes as there are cores do nothing but compute."""
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    rows = []
    try:
        for name, shape in {
            "recipe=classic": DEEP,
            "recipe=modern": contenders.MODERN,
            "norm=batchnorm": [*DEEP, "norm=batchnorm"],
        }.items():
            runs = {
                n: ours(*shape, "steps=30", "eval.tokens=2048", *small, f"threads={n}") for n in ("auto", 1)
            }
            auto, one = race(runs, warm_up=0).values()
            rows.append(
                [name, f"{auto.seconds:.1f}", f"{one.seconds:.1f}", f"{auto.seconds / one.seconds:.2f}x"]
            )
    finally:
        for hog in hogs:
            hog.kill()
    print_table(["on a busy machine, depth 48", "seconds with threads=auto", "with threads=1", "ratio"], rows)


def depth(small):
    shallow, deep = (2, 20) if small else (100, 1000)
    names = f"depth={shallow}", f"depth={deep}", f"depth={deep} recompute=true"
    timings = race(
        {name: ours(*name.split(), "placement=deep", *STEPS_ONLY) for name in names}, turns=5, warm_up=1
    )
    rows = [
        [name, timing, f"{max(resident for *_, resident in timing.turns) / MB:,.0f}"]
        for name, timing in timings.items()
    ]
    print_table(["DeepNorm", "ms a step, median (quartiles)", "resident MB"], rows)


def length(small):
    steps = 100 if small else 10 * contenders.configure([]).steps
    [timing] = race({"long": ours("depth=2", f"steps={steps}")}, warm_up=0).values()
    resident = [size for _, made, size in timing.turns if made]
    shares = (0.1, 0.5, 1.0)
    row = [f"{resident[max(0, round(share * len(resident)) - 1)] / MB:.1f}" for share in shares]
    print_table(["depth 2", *(f"step {round(share * steps):,}" for share in shares)], [["resident MB", *row]])


def start_up(small):
    # The cache is warm when Python has kept its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def seconds(arguments, until):
        with tempfile.TemporaryDirectory() as out:
            command = [
                sys.executable,
                "-u",
                "-m",
                "normlab",
                "train",
                "recipe=classic",
                f"out={out}",
                *arguments,
            ]
            started = time.perf_counter()
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            ) as process:
                seen = next((time.perf_counter() for line in process.stdout if until and until in line), None)
                process.communicate()
            return (seen or time.perf_counter()) - started

    cases = {
        "--help": (["--help"], None),
        "a configuration error (width=65)": (["width=65"], None),
        "to the end of the first step, depth 48": (
            [*DEEP, *small[:1], "steps=1", "eval.tokens=512"],
            "step 1/1",
        ),
    }
    rows = []
    for name, case in cases.items():
        _, *times = [seconds(*case) for _ in range(2 if small else 6)]
        rows.append([name, f"{statistics.median(times):.2f} ({min(times):.2f}-{max(times):.2f})"])
    print_table(["launch", "seconds, median (range)"], rows)


def main():
    parts = {
        part.__name__: part for part in (recording, norms_and_death, busy_machine, depth, length, start_up)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two layers: checks the script, not the speed")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](["depth=2", "steps=40"] if options.quick else [])


if __name__ == "__main__":
    main()
