"""A placement that reads earlier layers."""

import torch
from torch import nn

import normlab


class LookBackConnection(normlab.Connection):
    def __init__(self, site):
        super().__init__()
        self.norm = site.norm()
        self.shortcut = site.shortcut()
        self.gate = nn.Parameter(torch.zeros(1))
        self.column = f"{site.branch}_look_back"

    def read(self, stream):
        self.record(self.column, self.gate)
        x = self.norm(stream[-1] + self.gate * stream[len(stream) // 2])
        return x, x

    def write(self, stream, update, memo):
        return (*stream, self.shortcut(stream[-1], update, memo))


class LookBack(normlab.Placement):
    """Pre-LN in which each branch also reads the state from half its depth."""

    final_norm = True

    def connection(self, site):
        return LookBackConnection(site)

    def enter(self, embedded):
        return (embedded,)
