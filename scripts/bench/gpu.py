"""Check the compiled bf16 path against eager fp32, and time it beside the peers.

With --device cpu --quick it runs anywhere, which checks the script but says nothing about a GPU.
"""

import argparse
import sys
from functools import partial

import contenders
import torch
from lockstep import print_table, race
from steps import compare, matmul_rate, modern

from normlab.config import search_path
from normlab.data import Batches, load_corpus
from normlab.model import factory
from normlab.trainer import machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

BASE = ["size=base", "depth=48"]
CHECKED_STEPS = 4
# The largest relative difference from eager fp32 in the loss or any per-layer value.
PATHS = {"compile=true": 1e-3, "precision=bf16": 0.1, "precision=bf16 compile=true": 0.1}


def recorded(overrides):
    """The first steps' losses and per-layer values. On CUDA a step that waits for the device raises."""
    config = contenders.configure(overrides)
    corpus, device = load_corpus(config), machine.choose_device(config)
    stepper, batches = (
        Stepper(factory.build(config, corpus.vocab_size), config, World(device)),
        Batches(corpus, config),
    )
    measured = [stepper(1, batches.train(1))]
    forbid_waiting = torch.cuda.set_sync_debug_mode if device.type == "cuda" else lambda mode: None
    forbid_waiting("error")
    try:
        measured += [stepper(step, batches.train(step)) for step in range(2, CHECKED_STEPS + 1)]
    finally:
        forbid_waiting("default")
    return torch.cat(
        [part.flatten() for step in measured for part in (step.metrics["loss"], *step.layers.values())]
    )


def check(shape, title):
    eager, rows = recorded(shape), []
    for path, tolerance in PATHS.items():
        error = float(((recorded([*shape, *path.split()]) - eager) / eager).abs().max())
        rows.append([path, f"{error:.1e}", f"{tolerance:g}", "yes" if error <= tolerance else "NO"])
    print_table([f"{title}, against eager fp32", "largest relative difference", "allowed", "agrees"], rows)
    return all(row[-1] == "yes" for row in rows)


def waits(shape):
    """Whether each optimiser's and method's step leaves the device alone, as a CUDA graph would need."""
    groups = ("optimizer", "placement", "norm", "attention")
    choices = [f"{group}={name}" for group in groups for name in sorted(search_path.options(group))]
    rows = []
    for choice in [*choices, "recipe=modern", "qk_clip=1", "spike_guard=skip", "spike_guard=zclip"]:
        try:
            recorded([*shape, "depth=2", choice])
        except RuntimeError as error:
            if "synchroniz" not in str(error):
                raise
            rows.append(choice)
    if contenders.configure(shape).device == "cuda":
        print(f"\nSteps that wait for the GPU: {', '.join(rows) or 'none'}.")


def probes(shape, turns):
    shape = [*shape, *contenders.STEPS_ONLY, "compile=true"]
    field = {
        "probe.every=0 logger=none": partial(contenders.normlab, [*shape, "probe.every=0", "logger=none"]),
        "default probes and TensorBoard": partial(contenders.normlab, shape),
    }
    timings = race(field, turns, warm_up=3)
    plain = next(iter(timings.values()))
    rows = [[name, timing, f"{timing.over(plain) - 1:+.1%}"] for name, timing in timings.items()]
    print_table(["deep", "ms a step, median (quartiles)", "more"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quick", action="store_true", help="two layers, and no base size")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here. --device cpu --quick checks the script alone.")
    where = [f"device={options.device}", *["depth=2"] * options.quick]
    turns = 2 if options.quick else 11
    print(f"{machine.hardware(torch.device(options.device))}, torch {torch.__version__}")
    agrees = check([*contenders.DEEP, *where], "deep")
    agrees &= check([*contenders.MODERN, *where], "recipe=modern")
    waits([*contenders.DEEP, *where])
    rate = matmul_rate(options.device, 128 if options.quick else 8192, "bfloat16")
    shapes = {"deep": contenders.DEEP} | ({} if options.quick else {"size=base depth=48": BASE})
    for title, shape in shapes.items():
        compare(title, [*shape, *where, "precision=bf16"], rate, turns, ours=["compile=true"])
    modern([*contenders.MODERN, *where, "precision=bf16"], turns, ours=["compile=true"])
    probes([*contenders.DEEP, *where, "precision=bf16"], turns)
    sys.exit(0 if agrees else 1)


if __name__ == "__main__":
    main()
