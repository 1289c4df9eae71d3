"""The gradient of each block, and of its parts."""

from torch import Tensor

from normlab.probe.layers import StepLayers
from normlab.probe.statistic import default, shared
from normlab.probe.tensors import Columns
from normlab.probe.weights import REST


@shared
def _by_layer(layers: StepLayers) -> tuple[Tensor, Columns]:
    return layers.weights.by_layer(layers.norms["gradients"])


@default("Block gradient", "L2 norm of all the block's gradients, before clipping.", "step")
def grad_norm(layers: StepLayers) -> Tensor:
    return _by_layer(layers)[0]


@default("Attention gradient", "The part of grad_norm in the attention branch.", "step")
def attn_grad_norm(layers: StepLayers) -> Tensor | None:
    return _by_layer(layers)[1].get("attn")


@default("FFN gradient", "The part of grad_norm in the feed-forward branch.", "step")
def ffn_grad_norm(layers: StepLayers) -> Tensor | None:
    return _by_layer(layers)[1].get("ffn")


@default("Norm gradient", "The part of grad_norm in the block's norms, gates and shortcuts.", "step")
def norm_grad_norm(layers: StepLayers) -> Tensor:
    return _by_layer(layers)[1][REST]
