"""A depth rule for every placement, chosen by whether the stream passes through norms.

A plain sum gets CompleteP. A normed stream keeps its forward pass, since weighting its shortcut is what tells
Post-LN, DeepNorm and Keel apart, and gets the rates of stream_rates.py on top of muP's.
"""

from dataclasses import replace

from normlab.model.parametrizations.base import Role, Scaling
from normlab.model.parametrizations.completep import CompleteP
from normlab.model.parametrizations.mup import MuP
from normlab.model.parametrizations.stream_rates import normed_stream_rate
from normlab.model.place import Place


class StreamAware(CompleteP):
    def __init__(
        self, site: Place, base_width: int, base_heads: int, base_depth: int, full_rate_depth: int
    ) -> None:
        super().__init__(site, base_width, base_heads, base_depth)
        self.depths = site.depth, base_depth, full_rate_depth

    def branch_scale(self, normed_stream: bool) -> float:
        return 1.0 if normed_stream else super().branch_scale(normed_stream)

    def scaling(self, role: Role, update: str, normed_stream: bool) -> Scaling:
        if not (normed_stream and role.in_block):
            return super().scaling(role, update, normed_stream)
        of_width = MuP.scaling(self, role, update, normed_stream)
        return replace(of_width, lr=of_width.lr * normed_stream_rate(role, update, *self.depths))
