"""Attention logits of a user's model, rebuilt from what it hands to PyTorch's fused kernels."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from normlab.probe.activations import sampled_queries, sampled_rows, wide
from normlab.probe.tensors import Columns

_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)
# Additive masks hide a key with -inf, the type's least value or, as in the first BERT, -10000.
_HIDING = -9e3
_MOST_LOGITS = 1 << 24
LARGEST = "attn_max_logit"


@dataclass(frozen=True)
class Inputs:
    q: Tensor
    k: Tensor
    """Both are [B, heads, tokens, features]."""
    masks: list[Tensor]
    causal: bool = False
    scale: float | None = None


class AttentionObserver(TorchFunctionMode):
    """While active, gives `report` a function for each attention, which returns its inputs if they can be had.

    Of an attention that is written out by hand, `report_keys` is told only the number of keys.
    """

    def __init__(
        self, report: Callable[[Callable[[], Inputs | None]], None], report_keys: Callable[[int], None]
    ) -> None:
        super().__init__()
        self._report, self._report_keys = report, report_keys

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is F.scaled_dot_product_attention or func is F.multi_head_attention_forward:
            self._report(partial(_inputs, func, args, kwargs or {}))
        elif func in SOFTMAXES and result.ndim > 2 and result.shape[-1] == result.shape[-2]:
            self._report_keys(result.shape[-1])
        return result


def _inputs(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Inputs | None:
    if func is F.scaled_dot_product_attention:
        given, rebuild = dict(zip(_SDPA_ARGUMENTS, args, strict=False)) | kwargs, _of_fused_kernel
    else:
        given, rebuild = inspect.signature(func).bind(*args, **kwargs).arguments, _of_multihead
    if given["query"].is_nested:
        return None
    with torch.no_grad(), torch.autocast(given["query"].device.type, enabled=False):
        return rebuild(given)


def _of_fused_kernel(given: dict[str, Any]) -> Inputs | None:
    q, k, mask = given["query"], given["key"], given.get("attn_mask")
    # A subclass, such as CausalBias, is a mask without values.
    if q.ndim != 4 or k.ndim != 4 or (mask is not None and type(mask) is not Tensor):
        return None
    masks = [] if mask is None else [mask]
    return Inputs(q, k, masks, given.get("is_causal", False), given.get("scale"))


def _of_multihead(given: dict[str, Any]) -> Inputs | None:
    query, heads = given["query"], given["num_heads"]
    unusual = ("bias_k", "static_k", "q_proj_weight")
    if query.ndim != 3 or given["add_zero_attn"] or any(given.get(name) is not None for name in unusual):
        return None
    weights, bias = given["in_proj_weight"].chunk(3), given["in_proj_bias"]

    def project(x: Tensor, index: int) -> Tensor:
        projected: Tensor = F.linear(
            wide(x), wide(weights[index]), None if bias is None else wide(bias.chunk(3)[index])
        )
        return projected.view(*x.shape[:2], heads, -1).permute(1, 2, 0, 3)

    masks = []
    if (pairs := given.get("attn_mask")) is not None:
        masks.append(pairs if pairs.ndim == 2 else pairs.unflatten(0, (-1, heads)))
    if (padding := given.get("key_padding_mask")) is not None:
        masks.append(padding[:, None, None, :])
    # Here, unlike in the fused kernel, true hides a key.
    masks = [~mask if mask.dtype == torch.bool else mask for mask in masks]
    return Inputs(project(query, 0), project(given["key"], 1), masks)


@torch.no_grad()
def attention_statistics(
    inputs: Inputs,
    real: Tensor | None,
    measure: Callable[[Tensor, Tensor | None], Columns],
    all_rows: bool = False,
) -> Columns:
    """`real` is [B, queries], false at padding. `measure` takes the logits as a stack of one layer."""
    q, queries = inputs.q, sampled_queries(inputs.q.shape[2])
    real = real.to(q.device) if real is not None and real.shape == (len(q), q.shape[2]) else None
    filled = torch.ones(len(q), dtype=torch.bool, device=q.device) if real is None else real.any(1)
    for mask in _masks(inputs, queries):
        filled &= visible_in(mask[:, 0]).any((1, 2))
    rows = slice(None) if all_rows else sampled_rows(filled)
    with torch.autocast(q.device.type, enabled=False):
        found = measure(
            attention_logits(inputs, rows, queries)[None], None if real is None else real[rows, queries]
        )
        found[LARGEST] = _largest_logit(inputs, real)[None]
    return {name: values[0].where(filled.any(), math.nan) for name, values in found.items()}


def _largest_logit(inputs: Inputs, real: Tensor | None) -> Tensor:
    """A mean may be sampled, but a maximum may not. So this takes every row and query, a few at a time."""
    rows, heads, length = inputs.q.shape[:3]
    piece, found = max(1, _MOST_LOGITS // (rows * heads * inputs.k.shape[2])), []
    for queries in (slice(start, start + piece) for start in range(0, length, piece)):
        logits = attention_logits(inputs, slice(None), queries)
        by_query = logits.masked_fill_(logits == -math.inf, 0).abs_().amax((1, 3))
        found.append((by_query if real is None else by_query.where(real[:, queries], 0)).amax())
    return torch.stack(found).amax()


def _masks(inputs: Inputs, queries: slice) -> list[Tensor]:
    return [mask.expand(*inputs.q.shape[:3], inputs.k.shape[2])[:, :, queries] for mask in inputs.masks]


def attention_logits(inputs: Inputs, rows: Tensor | slice, queries: slice) -> Tensor:
    """With minus infinity at the hidden keys."""
    q, k = inputs.q, inputs.k
    keys = wide(k[rows]).repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    scale = q.shape[-1] ** -0.5 if inputs.scale is None else inputs.scale
    logits: Tensor = wide(q[:, :, queries][rows]) @ keys.mT * scale
    if inputs.causal:
        at_query, at_key = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
        logits = logits.masked_fill(at_query[queries, None] < at_key, -math.inf)
    for mask in (mask[rows] for mask in _masks(inputs, queries)):
        logits = (logits if mask.dtype == torch.bool else logits + mask).where(visible_in(mask), -math.inf)
    return logits


def visible_in(mask: Tensor) -> Tensor:
    return mask if mask.dtype == torch.bool else ~(mask < _HIDING)
