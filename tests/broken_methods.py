"""Plug-ins with one deliberate fault each, for the conformance checks to catch."""

import torch
from torch import nn

import normlab
from normlab.model.norms.batchnorm import BatchNorm
from normlab.model.placements.pre import Pre, PreConnection


class Sound(normlab.Norm):
    def __init__(self, width):
        super().__init__()
        self.foo = nn.Parameter(torch.ones(1, width))

    def forward(self, x):
        return (self.foo * self.standardise(x.float())).to(x.dtype)

    def standardise(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


class PoolsOverTime(Sound):
    def standardise(self, x):
        return super().standardise(x - x.mean(1, keepdim=True))


class PoolsOverSequences(Sound):
    def standardise(self, x):
        return super().standardise(x - x.mean(0, keepdim=True))


class CountsPadding(Sound):
    def standardise(self, x):
        return super().standardise(x) * x.shape[1] ** 0.5 / 3


class Overflows(Sound):
    def forward(self, x):
        return self.foo * self.standardise(x)


class EpsOfTheDtype(Sound):
    def forward(self, x):
        return (
            self.foo * x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + torch.finfo(x.dtype).eps)
        )


class RootOfZero(Sound):
    def standardise(self, x):
        return x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-6)


class Unused(Sound):
    def __init__(self, width):
        super().__init__(width)
        self.spare = nn.Parameter(torch.ones(1))


class Unregistered(Sound):
    def __init__(self, width):
        super().__init__(width)
        self.gains = [nn.Parameter(torch.ones(1))]

    def standardise(self, x):
        return self.gains[0] * super().standardise(x)


class PythonSchedule(Sound):
    share = 0.0

    def set_progress(self, steps_done, steps):
        self.share = steps_done / steps

    def standardise(self, x):
        return super().standardise(x) + self.share * x


class CountsPasses(Sound):
    passes = 0

    def standardise(self, x):
        self.passes += 1
        return super().standardise(x) * (1 + self.passes / 10)


class TracksInEvaluation(Sound):
    def __init__(self, width):
        super().__init__(width)
        self.register_buffer("passes", torch.zeros(1))

    def standardise(self, x):
        self.passes += 1
        return super().standardise(x)


class BranchesOnData(Sound):
    def standardise(self, x):
        return super().standardise(x) if x.abs().max() > 0 else x


class Raises(Sound):
    def standardise(self, x):
        return x @ x


class Unsynchronised(BatchNorm):
    def __init__(self, width):
        super().__init__(width, 1e-5, 0.1)

    def forward(self, x):
        self.batch.sum_over_ranks = None
        return super().forward(x)


def placement_with(write):
    class Link(PreConnection):
        def __init__(self, site):
            super().__init__(site)
            self.name, self.linear = f"layer {site.layer}", site.linear("mix")

    Link.write = write
    return type("Broken", (Pre,), {"connection": lambda self, site: Link(site)})


InPlace = placement_with(lambda self, stream, update, memo: stream.add_(update))
HalfStream = placement_with(lambda self, stream, update, memo: self.linear(stream + update))
GraphPerLayer = placement_with(lambda self, stream, update, memo: stream + update / int(self.name[6:] + "1"))
