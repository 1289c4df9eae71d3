"""Both layers of the feed-forward branch, and the activation between them."""

import torch
from torch import Tensor

from normlab.kernels.library import Call
from normlab.kernels.sizes import can_multiply, fits
from normlab.model.ffn import FeedForward, relu2, swiglu

# In the order of ffn.c.
_ACTIVATIONS = (torch.relu, relu2, swiglu)


class FusedFeedForward(FeedForward):
    @staticmethod
    def suits(ffn: FeedForward) -> bool:
        plain = ffn.scale is None and ffn.inner_norm is None and ffn.activation in _ACTIVATIONS
        return plain and can_multiply(ffn.up.in_features, ffn.down.in_features)

    def kernel(self) -> Call:
        up, down = self.up, self.down
        settings: dict[str, float] = {
            "width": up.in_features,
            "inner": down.in_features,
            "activation": _ACTIVATIONS.index(self.activation),
        }
        return Call("ffn", settings, (up.weight, up.bias, down.weight, down.bias), up.out_features)

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel()(x) if fits(x, self.up.in_features) else super().forward(x)
