"""The maximal update parametrisation, muP. Yang et al. 2022, arXiv:2203.03466.

Each step changes the activations by as much at any width. The paper has the rules for Adam and SGD.
"""

import math

from normlab.model.init import base_std
from normlab.model.parametrizations.base import Parametrization, Role, Scaling
from normlab.model.place import Place

# The power of the width ratio in the rate: of a block's matrix, and of any other parameter.
# A matrix's step must keep its spectral norm. Sign steps have one of lr * width; Muon's and Adafactor's carry
# a factor of their own that leaves lr * sqrt(width); and gradients here are of order 1 / width.
_RATE_POWERS = {"sign": (-1, 0), "orthogonal": (-0.5, 0), "relative": (-0.5, 0), "gradient": (0, 1)}


class MuP(Parametrization):
    def __init__(self, site: Place, base_width: int, base_heads: int) -> None:
        super().__init__(site)
        self.width_ratio = site.width / base_width
        self.head_scale = 1 / self.width_ratio
        # The paper divides the logits by the head's width. This is the same, and equals 1 in the base model.
        self.attention_scale = math.sqrt(site.heads / base_heads / self.width_ratio)

    def init_scale(self, role: str, shape: tuple[int, int]) -> float:
        """From the std at the base width, since Xavier's already falls with the width."""
        ratio, config = self.width_ratio, self.site.config
        hidden = ratio if role != "head" else 1.0
        at_base = base_std((shape[0] / hidden, shape[1] / ratio), config)
        return at_base / math.sqrt(hidden) / base_std(shape, config)

    def scaling(self, role: Role, update: str, normed_stream: bool) -> Scaling:
        rate = self.width_ratio ** _RATE_POWERS[update][0 if role.matrices else 1]
        # The decay of a step is the product of the two, and must not depend on the width either.
        return Scaling(rate, 1 / rate, 1 / self.width_ratio)
