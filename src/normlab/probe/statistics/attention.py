"""The attention's logits and weights."""

import math

from torch import Tensor

from normlab.probe.layers import AttentionLayers
from normlab.probe.statistic import default, shared


@shared
def _visible(layers: AttentionLayers) -> Tensor:
    return layers.logits != -math.inf


@shared
def _key_counts(layers: AttentionLayers) -> Tensor:
    return _visible(layers).sum(-1).to(layers.logits.dtype)


@shared
def _counted(layers: AttentionLayers) -> Tensor:
    """[layers, B, heads, queries]: the real queries that see a key."""
    sees = _key_counts(layers) > 0
    return sees if layers.real is None else sees & layers.real[:, None]


@shared
def _log_weights(layers: AttentionLayers) -> Tensor:
    return layers.logits.log_softmax(-1)


def _of_counted(layers: AttentionLayers, by_query: Tensor) -> Tensor:
    return by_query.where(_counted(layers), 0).flatten(1)


@default(
    "Attention entropy",
    "Mean entropy of the attention weights, relative to uniform weights: 1 is uniform, 0 is a single key.",
    "attention",
    log_scale=False,
)
def attn_entropy(layers: AttentionLayers) -> Tensor:
    log_weights = _log_weights(layers)
    entropy = -(log_weights.exp() * log_weights.clamp_min(-1e3)).sum(-1)
    return _of_counted(layers, entropy).sum(1) / _of_counted(layers, _key_counts(layers).log()).sum(1)


@default(
    "Largest attention logit",
    "Largest absolute score that enters the softmax: of the sampled rows, or under Probe of the whole step.",
    "attention",
)
def attn_max_logit(layers: AttentionLayers) -> Tensor:
    return _of_counted(layers, layers.logits.where(_visible(layers), 0).abs().amax(-1)).amax(1)


@default(
    "Attention on the first token",
    "Mean attention weight on the first real token of the sequence, over heads and real queries.",
    "attention",
    log_scale=False,
)
def attn_first_token(layers: AttentionLayers) -> Tensor:
    counted = _counted(layers)
    # Under padding on the left, a row's first token is the first key that any real query sees.
    seen = (_visible(layers)[:, :, :1] & counted[:, :, :1, :, None]).any(-2, keepdim=True)
    on_first = _log_weights(layers).take_along_dim(seen.byte().argmax(-1, keepdim=True), -1)[..., 0].exp()
    return _of_counted(layers, on_first).sum(1) / counted.flatten(1).sum(1)
