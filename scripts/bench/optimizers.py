"""What the flat buffers and the batched Muon gain, against the plain path of each."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import contenders
from lockstep import print_table, race

# The same optimisers, given one tensor for each matrix or vector.
PLAIN = {
    "adamw": "_target_: torch.optim.AdamW\nfused: true\nabout: {optimizer: {adam: true}}",
    "muon": "_target_: torch.optim.Muon\nadjust_lr_fn: match_rms_adamw\nabout: {optimizer: {matrices_only: true}}",
}


def plain_optimizer(name, overrides, pause):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("configs/optimizer").mkdir(parents=True)
        Path("configs/optimizer/plain.yaml").write_text(PLAIN[name])
        contenders.normlab([*overrides, "optimizer=plain"], pause)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two layers: checks the script, not the speed")
    quick = parser.parse_args().quick
    shape = [*contenders.DEEP, *contenders.STEPS_ONLY, "lr=1e-3", "device=cpu", *["depth=2"] * quick]
    field = {
        "AdamW": partial(contenders.normlab, shape),
        "AdamW, fused, a tensor for each parameter": partial(plain_optimizer, "adamw", shape),
        "Muon": partial(contenders.normlab, [*shape, "optimizer=muon"]),
        "torch.optim.Muon": partial(plain_optimizer, "muon", shape),
    }
    timings = race(field, 2 if quick else 7)
    rows = [[name, timing, f"{timing.over(timings['AdamW']):.2f}x"] for name, timing in timings.items()]
    print_table(["depth 48", "ms a step, median (quartiles)", "time over AdamW's"], rows)


if __name__ == "__main__":
    main()
