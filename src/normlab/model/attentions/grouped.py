"""Grouped-query attention: neighbouring heads share keys and values. Ainslie et al. 2023, arXiv:2305.13245."""

from torch import Tensor, nn

from normlab.model.init import Linear
from normlab.model.site import Site


class GroupedProjection(nn.Module):
    """Three layers and not one, since Muon and Adafactor can split a fused weight only into equal matrices."""

    def __init__(self, site: Site, kv_heads: int) -> None:
        super().__init__()
        self.head_width, bias = site.width // site.heads, site.config.bias
        self.query = Linear(site.width, site.width, bias)
        self.key = Linear(site.width, kv_heads * self.head_width, bias)
        self.value = Linear(site.width, kv_heads * self.head_width, bias)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [part(x).unflatten(-1, (-1, self.head_width)) for part in (self.query, self.key, self.value)]
