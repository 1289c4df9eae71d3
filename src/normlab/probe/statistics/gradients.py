"""The gradient of each block, and of its parts."""

import math

import torch
from torch import Tensor

from normlab.probe.layers import StepLayers
from normlab.probe.statistic import default, shared
from normlab.probe.tensors import Columns, vector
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


@default("Cross-attention gradient", "The part of grad_norm in a decoder's attention to its encoder.", "step")
def cross_attn_grad_norm(layers: StepLayers) -> Tensor | None:
    if (norms := _by_layer(layers)[1].get("cross_attn")) is None:
        return None
    has_one = [any(one.name == "cross_attn" for one in block.branches) for block in layers.layout.blocks]
    return norms.where(vector(has_one, layers.device, torch.bool), math.nan)


@default("FFN gradient", "The part of grad_norm in the feed-forward branch.", "step")
def ffn_grad_norm(layers: StepLayers) -> Tensor | None:
    return _by_layer(layers)[1].get("ffn")


@default("Norm gradient", "The part of grad_norm in the block's norms, gates and shortcuts.", "step")
def norm_grad_norm(layers: StepLayers) -> Tensor:
    return _by_layer(layers)[1][REST]
