"""A notebook's cells, run in a `__main__` of their own as IPython runs them."""

import itertools
import linecache
import types

NORM = """
import torch
import normlab

POWER = 2
UNRELATED = 1
KINDS = {"a", "b", "c"}
START = torch.ones(1)

def size(x):
    return x.abs().pow(POWER).mean(-1, keepdim=True).pow(1 / POWER)

class MyNorm(normlab.Norm):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.eps, self.kinds = eps, len(KINDS)
        self.gain = torch.nn.Parameter(START.repeat(width))

    def forward(self, x):
        return self.gain * x / (size(x) + self.eps)
"""
_numbers = itertools.count()


class Notebook(types.ModuleType):
    def __init__(self):
        super().__init__("__main__")

    def __call__(self, cell):
        name = f"<cell {next(_numbers)}>"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        exec(compile(cell, name, "exec"), vars(self))
        return self
