"""CPU seconds until a masked model of 48 layers reaches the loss at which `recipe=classic` ends."""

import argparse
import tempfile

import contenders
from lockstep import print_table

from normlab.runs import Run
from normlab.trainer.launch import launch

# The schedule depends on the number of steps, so each is a run of its own.
LADDER = (40, 60, 90, 135, 200, 300)


def trained(*overrides):
    with tempfile.TemporaryDirectory() as out:
        config = contenders.configure([*overrides, "threads=1", "device=cpu", f"out={out}"])
        summary = Run(launch(config).path).summary
    return summary["steps_done"], summary["val_loss"], summary["cpu_s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two layers: checks the script, not the speed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        shape = [*contenders.DEEP, *["depth=2"] * options.quick, f"seed={seed}"]
        _, target, seconds = classic = trained(*shape, "kernels=false")
        for steps in LADDER:
            if (modern := trained(*shape, "recipe=modern", "objective=mlm", f"steps={steps}"))[1] <= target:
                break
        cells = [f"{loss:.3f} after {steps} steps, {cpu:.1f} s" for steps, loss, cpu in (classic, modern)]
        rows.append([seed, *cells, f"{seconds / modern[2]:.1f}x" if modern[1] <= target else "not reached"])
    print_table(
        ["seed", "recipe=classic kernels=false", "recipe=modern objective=mlm", "fewer CPU seconds"], rows
    )


if __name__ == "__main__":
    main()
