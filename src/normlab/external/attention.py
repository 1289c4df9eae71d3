"""Attention logits of a foreign model, rebuilt from what it hands to PyTorch's fused kernels."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from normlab.probe.statistics import first_rows, sampled_queries, wide

_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
# Additive masks hide a key with -inf, the type's least value or, as in the first BERT, -10000.
_HIDING = -9e3


class AttentionSpy(TorchFunctionMode):
    """While active, passes each attention's logits [B, heads, queries, keys] to `report`; -inf hides a key."""

    def __init__(self, report: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is F.scaled_dot_product_attention:
            self._look(_of_fused_kernel, dict(zip(_SDPA_ARGUMENTS, args, strict=False)) | (kwargs or {}))
        elif func is F.multi_head_attention_forward:
            self._look(_of_multihead, inspect.signature(func).bind(*args, **(kwargs or {})).arguments)
        return result

    def _look(self, rebuild: Callable[[dict[str, Any]], Tensor | None], given: dict[str, Any]) -> None:
        query = given["query"]
        if not query.is_nested:
            with torch.no_grad(), torch.autocast(query.device.type, enabled=False):
                if (logits := rebuild(given)) is not None:
                    self._report(logits)


def _of_fused_kernel(given: dict[str, Any]) -> Tensor | None:
    q, k, mask = given["query"], given["key"], given.get("attn_mask")
    # A subclass, such as CausalBias, is a mask without values.
    if q.ndim != 4 or k.ndim != 4 or (mask is not None and type(mask) is not Tensor):
        return None
    masks = [] if mask is None else [mask]
    return _logits(q, k, masks, given.get("is_causal", False), given.get("scale"))


def _of_multihead(given: dict[str, Any]) -> Tensor | None:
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
    return _logits(project(query, 0), project(given["key"], 1), masks, causal=False, scale=None)


def _logits(q: Tensor, k: Tensor, masks: list[Tensor], causal: bool, scale: float | None) -> Tensor:
    shape = (*q.shape[:3], k.shape[2])
    rows, queries = first_rows(len(q)), sampled_queries(q.shape[2])
    keys = wide(k[rows]).repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    logits: Tensor = wide(q[rows, :, queries]) @ keys.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        at_query, at_key = (torch.arange(length, device=q.device) for length in shape[2:])
        logits = logits.masked_fill(at_query[queries, None] < at_key, -math.inf)
    for mask in masks:
        mask = mask.expand(shape)[rows, :, queries]
        if mask.dtype == torch.bool:
            logits = logits.masked_fill(~mask, -math.inf)
        else:
            logits = (logits + mask).masked_fill(mask < _HIDING, -math.inf)
    return logits
