"""The residual stream as each block leaves it: its size, its gradient and its geometry."""

import math

import torch
from torch import Tensor

from normlab.probe.layers import ForwardLayers, StepLayers
from normlab.probe.statistic import default, shared


@default("Stream gradient", "L2 norm of the loss's gradient with respect to the block's output.", "step")
def stream_grad_norm(layers: StepLayers) -> Tensor | None:
    if (reaching := layers.streams.get("gradient")) is None:
        return None
    if (frozen := layers.weights.frozen()) is not None:
        # A gradient may well pass through a frozen block, on its way to one that trains.
        reaching = reaching.masked_fill(frozen[:, 0] & (reaching == 0), math.nan)
    return reaching.where(layers.streams["values"] > 0, math.nan)


@default("Stream RMS", "Root mean square of the block's output over real tokens.", "step")
def stream_rms(layers: StepLayers) -> Tensor | None:
    return layers.streams["size"] / layers.streams["values"].sqrt() if "size" in layers.streams else None


@default(
    "Largest activation",
    "Largest absolute entry of the block's output over all the step's real tokens.",
    "details",
)
def stream_max_abs(layers: StepLayers) -> Tensor | None:
    largest = layers.streams.get("largest")
    return None if largest is None else largest.where(layers.streams["values"] > 0, math.nan)


@default(
    "Stream mean", "Mean of the block's output over real tokens and features.", "forward", log_scale=False
)
@shared
def stream_mean(layers: ForwardLayers) -> Tensor:
    return _mean_where(layers.outputs.mean(-1), layers.real)


@default(
    "Stream kurtosis", "Kurtosis of all entries of the block's output: 3 if they are Gaussian.", "forward"
)
def stream_kurtosis(layers: ForwardLayers) -> Tensor:
    centred = layers.outputs - stream_mean(layers)[:, None, None, None]
    # Divided first, since fourth powers overflow at 4e9.
    squares = (centred / layers.outputs.abs().amax((1, 2, 3), keepdim=True)).square()
    fourth, second = (_mean_where(x.mean(-1), layers.real) for x in (squares.square(), squares))
    return fourth / second.square()


@shared
def _scaled_outputs(layers: ForwardLayers) -> Tensor:
    return _near_one(layers.outputs)


@default(
    "Token similarity",
    "Squared norm of a sequence's mean token, relative to its tokens': 1/T if unrelated, 1 if all equal.",
    "forward",
    log_scale=False,
)
def token_similarity(layers: ForwardLayers) -> Tensor:
    x, lengths = _scaled_outputs(layers), layers.real.sum(-1)
    return _mean_where(x.sum(2).square().sum(-1) / (lengths * x.square().sum((2, 3))), lengths > 0)


@default(
    "Angular distance",
    "Mean angle between a token's vector before and after the block, divided by pi: 0 is unchanged.",
    "forward",
)
def angular_distance(layers: ForwardLayers) -> Tensor:
    # The arccos of a float32 cosine cannot tell an angle below 3e-4 from zero.
    u, v = (x / x.norm(dim=-1, keepdim=True) for x in (_near_one(layers.inputs), _scaled_outputs(layers)))
    return _mean_where(2 / math.pi * torch.atan2((u - v).norm(dim=-1), (u + v).norm(dim=-1)), layers.real)


def _near_one(x: Tensor) -> Tensor:
    """Each sequence divided by its largest entry, so that its squares neither overflow nor vanish."""
    return x / x.abs().amax((2, 3), keepdim=True)


def _mean_where(x: Tensor, counted: Tensor) -> Tensor:
    return x.where(counted, 0).flatten(1).sum(1) / counted.sum()
