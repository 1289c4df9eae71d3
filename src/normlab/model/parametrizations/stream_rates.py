"""Lower learning rates, with depth, for the parameters whose updates add up on the residual stream.

Those are the norms on the stream if it passes through any, and otherwise whatever writes to it. No forward pass
changes. docs/parametrizations.md has the derivation.
"""

import math

from normlab.model.parametrizations.base import Parametrization, Role, Scaling
from normlab.model.place import Place


def normed_stream_rate(role: Role, update: str, depth: int, base_depth: int, full_rate_depth: int) -> float:
    """The factor on the rate of a block's parameters where the stream passes through norms."""
    if role.on_stream:
        return base_depth / depth
    # DeepNorm's constants bound SGD's steps. Steps that ignore the gradient's size add up to sqrt(depth).
    return 1.0 if update == "gradient" else min(1.0, math.sqrt(full_rate_depth / depth))


class StreamRates(Parametrization):
    def __init__(self, site: Place, base_depth: int, full_rate_depth: int, sum_depth: int) -> None:
        super().__init__(site)
        self.depths = site.depth, base_depth, full_rate_depth
        self.writing_rate = min(1.0, sum_depth / site.depth)

    def scaling(self, role: Role, update: str, normed_stream: bool) -> Scaling:
        if not role.in_block:
            return Scaling()
        if normed_stream:
            return Scaling(lr=min(1.0, normed_stream_rate(role, update, *self.depths)))
        return Scaling(lr=self.writing_rate if role.kind in ("out", "ffn_out", "bias") else 1.0)
