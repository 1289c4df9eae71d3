"""Peak memory of a two-rank run at depth 48 that resumes, against one that starts afresh. Needs Linux."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lockstep import print_table

SETTINGS = [
    "recipe=classic",
    "depth=48",
    "steps=4",
    "warmup=0",
    "eval.tokens=512",
    "checkpoint.every=2",
    "logger=none",
    "device=cpu",
]


def peak_mb(*settings):
    """The largest resident size that any process under torchrun reached."""
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    process = subprocess.Popen([*torchrun, "-m", "normlab", "train", *settings], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss / 1e3


def main():
    with tempfile.TemporaryDirectory() as out:
        fresh = peak_mb(*SETTINGS, f"out={out}")
        [run] = Path(out).glob("*-d48-*")
        resumed = peak_mb(f"resume={run}", "resume_step=2")
    print_table(
        ["fresh start, MB", "resumed", "ratio"],
        [[f"{fresh:.0f}", f"{resumed:.0f}", f"{resumed / fresh:.2f}"]],
    )


if __name__ == "__main__":
    main()
