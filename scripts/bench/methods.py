"""The step time and peak memory of the newer methods against Pre-LN's, on one CPU thread. It needs Linux."""

import argparse
import multiprocessing
import resource
import time

import numpy as np
import psutil
import torch
import torch._dynamo  # The optimiser imports it, which must not count as a method's memory.
from contenders import configure
from lockstep import print_table

from normlab.data import Batch
from normlab.kernels import library
from normlab.model import factory
from normlab.trainer import machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

VOCAB, MB = 259, 1e6
PRE, BLOCK_FORM = "placement=pre", "placement=attnres"
METHODS = [
    *("placement=mhc", BLOCK_FORM, "placement=attnres placement.groups=0", "placement=denseformer"),
    *("placement=hybridnorm", "placement=spannorm", "placement=siamesenorm", "placement=prores"),
    *("placement=gpas", "attention.gate=true", "attention.value_residual=true", "attention.soft_cap=50"),
    *("attention.kv_heads=1", "logit_soft_cap=30", "tie_embeddings=true", "activation=relu2"),
]


def stepping(settings, depth):
    """A function that takes one step and returns its CPU seconds."""
    config = configure([*settings.split(), f"depth={depth}", "objective=clm"])
    tokens = np.random.default_rng(0).integers(VOCAB, size=(config.batch_size, config.seq_len))
    stepper = Stepper(factory.build(config, VOCAB), config, World(torch.device("cpu")))

    def step():
        started = time.process_time()
        # Step 101 takes none of the occasional statistics.
        stepper(101, Batch(tokens, np.roll(tokens, -1, 1), None))
        return time.process_time() - started

    return step


def measure(settings, depth, turns):
    """How far two steps raise the process's peak memory, and the step time over Pre-LN's in each turn."""
    before = psutil.Process().memory_info().rss
    with machine.cpu_for_training(1), library.using(library.load()):
        step = stepping(settings, depth)
        step(), step()
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        if not turns:
            return peak, []
        plain = stepping(PRE, depth)
        plain()
        return peak, [step() / plain() for _ in range(turns)]


def compare(methods, depth, turns):
    """Each in a process of its own. Pre-LN against itself shows the noise."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        found = {settings: pool.apply(measure, (settings, depth, turns)) for settings in (PRE, *methods)}
    rows = [
        [
            f"`{name}`",
            f"{np.median(times):.2f}x ({min(times):.2f}-{max(times):.2f})" if times else "",
            f"{peak / MB:,.0f}",
            f"{peak / found[PRE][0]:.2f}x",
        ]
        for name, (peak, times) in found.items()
    ]
    print_table([f"Depth {depth}", "Step time over Pre-LN's", "Peak MB", "Memory over Pre-LN's"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two layers: checks the script, not the speed")
    parser.add_argument("--only", nargs="*", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    compare(options.only, 2 if options.quick else 48, turns=3)
    if BLOCK_FORM in options.only:
        compare([BLOCK_FORM], 4 if options.quick else 200, turns=0)


if __name__ == "__main__":
    main()
