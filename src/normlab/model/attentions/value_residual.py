"""Value residual: later blocks attend to (V + the first block's V) / 2. Zhou et al. 2024, arXiv:2410.17897."""

from torch import Tensor

from normlab.model.attentions.base import Attention


class ValueResidual(Attention):
    def inputs(
        self, q: Tensor, k: Tensor, v: Tensor, x: Tensor, kept: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return (q, k, v, v) if kept is None else (q, k, (v + kept) / 2, kept)
