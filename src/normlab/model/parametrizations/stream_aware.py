"""A depth rule for every placement, chosen by whether the stream passes through norms.

A plain sum gets CompleteP. A normed stream keeps its forward pass, since weighting its shortcut is what tells
Post-LN, DeepNorm and Keel apart. The updates of its norms reach the output undiminished and add up over the
layers, so their rate falls as 1 / m. docs/parametrizations.md has the derivation and the measurements.
"""

import math
from dataclasses import replace

from normlab.model.parametrizations.base import Role, Scaling
from normlab.model.parametrizations.completep import CompleteP
from normlab.model.parametrizations.mup import MuP
from normlab.model.site import Site


class StreamAware(CompleteP):
    def __init__(
        self, site: Site, base_width: int, base_heads: int, base_depth: int, full_rate_depth: int
    ) -> None:
        super().__init__(site, base_width, base_heads, base_depth)
        self.branch_rate = min(1.0, math.sqrt(full_rate_depth / site.depth))

    def branch_scale(self, normed_stream: bool) -> float:
        return 1.0 if normed_stream else super().branch_scale(normed_stream)

    def scaling(self, role: Role, update: str, normed_stream: bool) -> Scaling:
        if not (normed_stream and role.in_block):
            return super().scaling(role, update, normed_stream)
        of_width = MuP.scaling(self, role, update, normed_stream)
        if role.on_stream:
            return replace(of_width, lr=of_width.lr / self.depth_ratio)
        # DeepNorm's constants bound SGD's steps. Steps that ignore the gradient's size add up to sqrt(depth).
        return of_width if update == "gradient" else replace(of_width, lr=of_width.lr * self.branch_rate)
