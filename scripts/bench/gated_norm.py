"""A norm as a user would write it, for methods.py to time: RMSNorm times a low-rank sigmoid gate of itself."""

import torch
import torch.nn.functional as F
from torch import nn

import normlab


class GatedNorm(normlab.Norm):
    def __init__(self, width, rank, eps):
        super().__init__()
        self.eps = eps
        self.gain = nn.Parameter(torch.ones(width))
        self.down = nn.Linear(width, rank, bias=False)
        self.up = nn.Linear(rank, width, bias=False)

    def forward(self, x):
        y = self.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)
        return y * torch.sigmoid(self.up(F.silu(self.down(y))))
