"""The step time and peak memory of each placement and some other methods over Pre-LN's, on one CPU thread of Linux."""

import argparse
import multiprocessing
import os
import resource
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import torch._dynamo  # The optimiser imports it, which must not count as a method's memory.
from contenders import configure
from lockstep import print_table

from normlab.config import search_path
from normlab.data import Batch
from normlab.kernels import library
from normlab.model import factory
from normlab.trainer import machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

VOCAB, MB = 259, 1e6
PRE, BLOCK_FORM = "placement=pre", "placement=attnres"
PLACEMENTS = [f"placement={name}" for name in sorted(search_path.shipped("placement"))]
OTHERS = [
    *("norm=gated", "attention.gate=true", "attention.value_residual=true", "attention.kv_heads=1"),
    *("attention.qk_norm=true", "attention.soft_cap=50", "placement=attnres placement.groups=0"),
]


def stepping(settings, base):
    """A function that takes one step and returns its CPU seconds."""
    config = configure([*base, *settings.split()])
    tokens = np.random.default_rng(0).integers(VOCAB, size=(config.batch_size, config.seq_len))
    stepper = Stepper(factory.build(config, VOCAB), config, World(torch.device("cpu")))

    def step():
        started = time.process_time()
        # Step 101 takes none of the occasional statistics.
        stepper(101, Batch(tokens, np.roll(tokens, -1, 1), None))
        return time.process_time() - started

    return step


def measure(settings, base, turns):
    """How far two steps raise the process's peak memory, and the step time over Pre-LN's in each turn."""
    before = psutil.Process().memory_info().rss
    with machine.cpu_for_training(1), library.using(library.load()):
        step = stepping(settings, base)
        step(), step()
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        if not turns:
            return peak, []
        plain = stepping(PRE, base)
        plain()
        return peak, [step() / plain() for _ in range(turns)]


def compare(methods, base, turns):
    """Each in a process of its own. Pre-LN against itself shows the noise."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        found = {
            settings: pool.apply(measure, (settings, base, turns))
            for settings in dict.fromkeys([PRE, *methods])
        }
    rows = [
        [
            f"`{name}`",
            f"{np.median(times):.2f}x ({min(times):.2f}-{max(times):.2f})" if times else "",
            f"{peak / MB:,.0f}",
            f"{peak / found[PRE][0]:.2f}x",
        ]
        for name, (peak, times) in found.items()
    ]
    print_table([" ".join(base), "Step time over Pre-LN's", "Peak MB", "Memory over Pre-LN's"], rows)
    if turns and set(PLACEMENTS) <= set(found):
        median = np.median([np.median(found[name][1]) for name in PLACEMENTS])
        print(f"\nThe median of the {len(PLACEMENTS)} placements takes {median:.2f}x Pre-LN's time.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="of every model, such as recipe=llama depth=12")
    parser.add_argument("--quick", action="store_true", help="two layers: checks the script, not the speed")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", nargs="*", default=[*PLACEMENTS, *OTHERS])
    options = parser.parse_args()
    # norm=gated is a user's own, in configs/ beside this file.
    os.chdir(Path(__file__).parent)
    base = dict(setting.split("=", 1) for setting in ["depth=48", "objective=clm", *options.settings])
    base |= {"depth": 2} if options.quick else {}
    compare(options.only, [f"{key}={value}" for key, value in base.items()], options.turns)
    if BLOCK_FORM in options.only and not options.settings:
        compare([BLOCK_FORM], [f"depth={4 if options.quick else 200}", "objective=clm"], turns=0)


if __name__ == "__main__":
    main()
