"""A user's norm that fails after step 14, as long as the file `armed` lies in the working folder."""

import os
import signal
import sys
import time
from pathlib import Path

import torch

import normlab


class Faulty(normlab.Norm):
    def __init__(self, width, fault):
        super().__init__()
        self.fault = fault
        self.weight = torch.nn.Parameter(torch.ones(width))
        self.register_buffer("unused", torch.zeros(1))
        if fault == "unbuildable" and Path("armed").exists():
            raise ValueError("cannot be built")

    def forward(self, x):
        return torch.layer_norm(x, self.weight.shape, self.weight)

    def set_progress(self, steps_done, steps):
        if steps_done < 14 or not Path("armed").exists():
            return
        match self.fault:
            case "raises":
                raise ValueError("on [bold]purpose")
            case "raises_on_rank_1" if os.environ["RANK"] == "1":
                raise ValueError("on rank 1")
            case "memory":
                torch.empty(1 << 60, dtype=torch.uint8)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exits":
                sys.exit(0)
            case "open_nan":
                self.weight.data.fill_(torch.nan)
            case "hidden_nan":
                self.unused.fill_(torch.nan)
            case "huge":
                self.weight.data.mul_(3)
            case "slow":
                Path(f"slow-{os.getpid()}").touch()
                time.sleep(0.03)
            case "stuck":
                for _ in range(60_000):
                    Path(f"slow-{os.getpid()}").touch()
                    time.sleep(0.01)
