"""CompleteP: muP, with every branch divided by the depth ratio m. Dey et al. 2025, arXiv:2505.01618."""

from normlab.errors import Refused
from normlab.model.parametrizations.base import Role, Scaling
from normlab.model.parametrizations.mup import MuP
from normlab.model.place import Place


class CompleteP(MuP):
    alpha = 1.0

    def __init__(self, site: Place, base_width: int, base_heads: int, base_depth: int) -> None:
        super().__init__(site, base_width, base_heads)
        self.depth_ratio = site.depth / base_depth

    def branch_scale(self, normed_stream: bool) -> float:
        if normed_stream:
            config = self.site.config
            raise Refused(
                f"parametrization={config.parametrization.name} is defined for a stream that is a plain sum, but "
                f"with placement={config.placement.name} the stream passes through norms. "
                "Use parametrization=stream_aware, which has a rule for both, or mup."
            )
        return float(self.depth_ratio**-self.alpha)

    def scaling(self, role: Role, update: str, normed_stream: bool) -> Scaling:
        of_width, m = super().scaling(role, update, normed_stream), self.depth_ratio
        if not role.in_block:
            return of_width
        # Each block must change the stream by 1 / m. The multiplier shrinks its gradient too, which only SGD feels.
        gradient = m**-self.alpha if update == "gradient" else 1.0
        rate = of_width.lr * m ** (self.alpha - 1) / gradient
        return Scaling(rate, of_width.weight_decay * gradient, of_width.eps * m**-self.alpha)
