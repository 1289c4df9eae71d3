"""LayerNorm and RMSNorm."""

from torch import Tensor

from normlab.kernels.library import Call, takes
from normlab.kernels.sizes import TILE
from normlab.model.norms.layernorm import LayerNorm
from normlab.model.norms.rmsnorm import RMSNorm


class FusedLayerNorm(LayerNorm):
    def kernel(self) -> Call:
        settings = {"width": self.shape[0], "centred": True, "norm_eps": self.eps}
        return Call("norm", settings, (self.weight, self.bias))

    def forward(self, x: Tensor) -> Tensor:
        return _normalise(self.kernel(), x) if _fits(x, self.weight) else super().forward(x)


class FusedRMSNorm(RMSNorm):
    def kernel(self) -> Call:
        settings = {"width": self.shape[0], "centred": False, "norm_eps": self.eps}
        return Call("norm", settings, (self.weight, None))

    def forward(self, x: Tensor) -> Tensor:
        return _normalise(self.kernel(), x) if _fits(x, self.weight) else super().forward(x)


def _fits(x: Tensor, gain: Tensor) -> bool:
    return takes(x) and takes(gain) and x.shape[-1:] == gain.shape and gain.shape[0] % TILE == 0


def _normalise(call: Call, x: Tensor) -> Tensor:
    return call(x) if x.ndim == 3 else call(x.reshape(1, -1, x.shape[-1])).view(x.shape)
