"""PRepBN: lambda * LN(x) + (1 - lambda) * (BN(x) + eta * x). Guo et al. 2024 (SLAB), arXiv:2405.11582.

Lambda falls from 1 to 0 during training. What remains is affine, and `fold_norms` can remove it.
"""

import torch
from torch import Tensor, nn

from normlab.errors import Refused
from normlab.model.norms.base import Norm, widened
from normlab.model.norms.batchnorm import BatchNorm
from normlab.model.norms.layernorm import LayerNorm
from normlab.model.norms.rmsnorm import RMSNorm


class PRepBN(Norm):
    blend: Tensor
    tracking: Tensor

    def __init__(self, width: int, init: str, hold: float, fade: float, eps: float, momentum: float) -> None:
        super().__init__()
        if round(hold + fade, 9) > 1:
            raise Refused(
                f"norm.hold={hold:g} and norm.fade={fade:g} are shares of the run and add up to more "
                "than 1, so training would end before BatchNorm has taken over."
            )
        self.hold, self.fade = hold, fade
        vision = init == "vision"
        self.token_norm = LayerNorm(width, eps) if vision else RMSNorm(width, eps)
        self.batch_norm = BatchNorm(width, eps, momentum)
        nn.init.constant_(self.batch_norm.weight, float(vision))
        self.eta = nn.Parameter(torch.full((1,), float(vision)))
        self.register_buffer("blend", torch.ones(1))
        self.register_buffer("tracking", torch.full((1,), float(hold == 0)))

    def set_progress(self, steps_done: int, steps: int) -> None:
        past_hold = round(steps_done / steps - self.hold, 12)
        self.blend.fill_(min(1.0, max(0.0, round(1 - past_hold / self.fade, 9))))
        self.tracking.fill_(float(past_hold >= 0))

    def forward(self, x: Tensor) -> Tensor:
        # Both halves always run: one compiled graph serves the whole schedule, and DDP sees every parameter.
        wide = widened(x)
        repbn = torch.addcmul(self.batch_norm(wide, self.tracking), wide, self.eta)
        return torch.addcmul((1 - self.blend) * repbn, self.token_norm(wide), self.blend).to(x.dtype)

    def affine(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that this norm amounts to in evaluation, once lambda is 0."""
        scale, shift = self.batch_norm.affine()
        return scale + self.eta, shift
