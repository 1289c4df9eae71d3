"""How far a step moves the norms that the stream itself passes through, as in Post-LN."""

import torch
from torch import Tensor

from normlab.probe.layers import StepLayers
from normlab.probe.norms import norms
from normlab.probe.statistic import default, shared
from normlab.probe.tensors import vector


@shared
def _on_stream(layers: StepLayers) -> list[list[Tensor]]:
    roles = layers.layout.roles
    return [[p for p in block.rest if p in roles and roles[p].on_stream] for block in layers.layout.blocks]


@shared
def _before(layers: StepLayers) -> list[Tensor]:
    return [p.clone() for block in _on_stream(layers) for p in block]


@default(
    "Update of the stream's norms",
    "Sum, over the gains and biases of the block's norms on the stream, of the RMS of their update.",
    "update",
    before=_before,
)
def stream_norm_update(layers: StepLayers) -> Tensor | None:
    by_block = _on_stream(layers)
    if not (now := [p for block in by_block for p in block]):
        return None
    changes = norms(torch._foreach_sub(now, _before(layers)))
    changes /= vector([p.numel() for p in now], layers.device).sqrt()
    return torch.stack([part.sum() for part in changes.split(list(map(len, by_block)))])
