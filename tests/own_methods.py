"""Methods as users write them, on the public classes alone."""

import math

import torch
from torch import nn

import normlab


class Capped(normlab.Attention):
    """Its parameter has the name of one of normlab's options."""

    def __init__(self, site, soft_cap):
        super().__init__(site)
        self.cap = soft_cap

    def logits(self, q, k, carried):
        return super().logits(q, k, carried)[0].clamp(-self.cap, self.cap), None


class Windowed(normlab.Attention):
    def logits(self, q, k, carried):
        positions = torch.arange(k.shape[2])
        far = (positions[:, None] - positions).abs() > 1
        return super().logits(q, k, carried)[0].masked_fill(far, -math.inf), None


class Doubled(normlab.Attention):
    """Twice the queries, three times the values, and half the output."""

    def inputs(self, q, k, v, x, kept):
        return 2 * q, k, 3 * v, None

    def output(self, heads, x):
        return heads / 2


class OwnForward(normlab.Attention):
    def forward(self, q, k, v, allowed, carried):
        return super().forward(5 * q, k, v, allowed, carried)


class StackedConnection(normlab.Connection):
    def __init__(self, site):
        super().__init__()
        self.norm, self.shortcut = site.norm(), site.shortcut()
        self.weights = nn.Parameter(torch.eye(site.index + 1)[-1].clone())

    def read(self, stream):
        x = (self.weights[:, None, None, None] * stream).sum(0)
        return self.norm(x), x

    def write(self, stream, update, memo):
        return torch.cat([stream, self.shortcut(memo, update, memo)[None]])


class Stacked(normlab.Placement):
    """It keeps its earlier states in one tensor that grows."""

    final_norm = True

    def connection(self, site):
        return StackedConnection(site)

    def enter(self, embedded):
        return embedded[None]

    def exit(self, stream):
        return super().exit(stream[-1])

    def view(self, stream):
        return stream[-1]


class OwnSwiGLU(normlab.FeedForward):
    def __init__(self, site):
        super().__init__(site, gated=True)

    def activate(self, hidden):
        value, gate = hidden.chunk(2, dim=-1)
        return value * gate * gate.sigmoid()


class Bypassed(normlab.FeedForward):
    """Half the dense FFN, and a bottleneck beside it that reads the input too."""

    def __init__(self, site):
        super().__init__(site)
        self.narrow, self.wide = site.linear("narrow", outputs=4), site.linear("wide", inputs=4)

    def forward(self, x):
        return super().forward(x) / 2 + self.wide(self.narrow(x))


class Direct(normlab.FeedForward):
    """It goes around what a placement puts inside the branch."""

    def forward(self, x):
        return self.down(self.activation(self.up(x)))


class Pasted(normlab.FeedForward):
    """It brings layers of its own in place of the base's."""

    def __init__(self, site):
        super().__init__(site)
        self.mlp = nn.Sequential(nn.Linear(site.width, 8), nn.ReLU(), nn.Linear(8, site.width))

    def forward(self, x):
        return self.mlp(x)
