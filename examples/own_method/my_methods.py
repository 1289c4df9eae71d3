"""A norm and a placement that normlab does not ship."""

import torch
from torch import nn

import normlab


class MeanAbsNorm(normlab.Norm):
    """g * x / (mean|x| + eps): RMSNorm without the squares."""

    def __init__(self, width, eps):
        super().__init__()
        self.eps = eps
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()  # x may be in half precision
        return (self.gain * wide / (wide.abs().mean(-1, keepdim=True) + self.eps)).to(x.dtype)


class TaperedConnection(normlab.Connection):
    def __init__(self, site, power):
        super().__init__()
        self.norm = site.norm()
        self.shortcut = site.shortcut()
        # A buffer, not a float: one compiled graph then serves every layer.
        self.register_buffer("scale", torch.tensor([(site.layer + 1.0) ** -power]), persistent=False)

    def read(self, stream):
        x = self.norm(stream)
        return x, x  # the branch's input, and a memo for write

    def write(self, stream, update, memo):
        return self.shortcut(stream, self.scale * update, memo)


class Tapered(normlab.Placement):
    """x + F(Norm(x)) / l^power in block l."""

    final_norm = True

    def __init__(self, site, power):
        super().__init__(site)
        self.power = power

    def connection(self, site):
        return TaperedConnection(site, self.power)
