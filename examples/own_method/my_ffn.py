import torch.nn.functional as F

import normlab


class ClampedSwiGLU(normlab.FeedForward):
    """SwiGLU whose value and gate are bounded, so that no hidden unit can grow without limit."""

    def __init__(self, site, limit):
        super().__init__(site, gated=True)
        self.limit = limit

    def activate(self, hidden):
        value, gate = hidden.chunk(2, dim=-1)
        self.record("clamped_share", value.abs() > self.limit)
        return value.clamp(-self.limit, self.limit) * F.silu(gate.clamp(max=self.limit))
