"""The experts' loads in a model that is not normlab's own, read from what its routers return."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from normlab.model.component import Component
from normlab.probe.tensors import Columns
from normlab.runs.summary import Summary

_ROUTER = re.compile(r"Router|MoEGate|TopKGat", re.IGNORECASE)
# The chosen experts' weights may have been rounded to bf16.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Routing:
    loads: Tensor
    """[E]: how many real tokens chose each expert."""
    scores: Tensor
    """[E]: the sum of their scores, which add up to 1 for each token. NaN for an unknown kind of score."""
    top_k: int

    def __add__(self, other: "Routing") -> "Routing":
        return Routing(self.loads + other.loads, self.scores + other.scores, self.top_k)

    def columns(self) -> Columns:
        return {
            "expert_load_max": self.loads.max() / self.loads.mean(),
            "experts_idle": (self.loads == 0).sum().float(),
            "router_entropy": torch.special.entr(self.scores / self.scores.sum()).sum(),
        }


def find_routers(block: nn.Module) -> list[nn.Module]:
    return [m for m in block.modules() if _ROUTER.search(type(m).__name__) and not isinstance(m, Component)]


def routing_columns(routings: dict[int, Routing], depth: int, device: torch.device) -> Columns:
    """NaN for a layer without experts."""
    found: Columns = {}
    for layer, routing in routings.items():
        for name, value in routing.columns().items():
            found.setdefault(name, torch.full((depth,), math.nan, device=device))[layer] = value
    return found


def routing_summary(routings: dict[int, Routing]) -> Summary:
    """This waits for the device."""
    if not routings:
        return {}
    loads = {str(layer): one.loads.long().tolist() for layer, one in routings.items()}
    return {"top_k": next(iter(routings.values())).top_k, "expert_loads": loads}


@torch.no_grad()
def read_router(result: Any, real: Tensor | None) -> Routing | None:
    """From logits [tokens, E] with the chosen experts and their weights, both [tokens, k], in any order.

    The loads are counted from the choice, since a bias or groups may have changed it.
    """
    given = result if isinstance(result, tuple) else ()
    tensors = [x.flatten(0, -2) for x in given if isinstance(x, Tensor) and x.ndim > 1]
    chosen = next((x for x in tensors if x.dtype in (torch.int64, torch.int32)), None)
    if chosen is None:
        return None
    floats = [x.float() for x in tensors if x.is_floating_point() and len(x) == len(chosen)]
    logits = next((x for x in floats if x.shape[1] > chosen.shape[1]), None)
    weights = next((x for x in floats if x.shape == chosen.shape), None)
    if logits is None or weights is None:
        return None
    chosen, counted = chosen.long(), torch.ones_like(logits[:, :1])
    if real is not None and real.numel() == len(chosen):
        counted = real.reshape(-1, 1).to(logits)
    loads = (torch.zeros_like(logits).scatter(1, chosen, 1) * counted).sum(0)
    return Routing(loads, (_scores(logits, chosen, weights) * counted).sum(0), chosen.shape[1])


def _scores(logits: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """A softmax or sigmoids, whichever gives the weights that the router returned."""

    def shares(x: Tensor) -> Tensor:
        return x / x.sum(1, keepdim=True)

    def error(scores: Tensor) -> Tensor:
        picked = scores.gather(1, chosen)
        return (picked - weights if chosen.shape[1] == 1 else shares(picked) - shares(weights)).abs().mean()

    softmax, sigmoid = logits.softmax(1), logits.sigmoid()
    softmax_error, sigmoid_error = error(softmax), error(sigmoid)
    scores = shares(softmax.where(softmax_error <= sigmoid_error, sigmoid))
    return scores.where(softmax_error.minimum(sigmoid_error) < _TOLERANCE, math.nan)
