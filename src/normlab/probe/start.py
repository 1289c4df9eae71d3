"""A model at initialisation: its first forward and backward pass, and what its first step would change."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from normlab.config import Config
from normlab.config.method import OptimizerTraits
from normlab.model.foreign.tracing import first_given
from normlab.model.init import derived_seed
from normlab.model.layout import BlockLayout, Layout
from normlab.model.passes import Traceless
from normlab.optim.groups import groups
from normlab.probe.activations import first_rows, rms
from normlab.probe.batch import DeviceBatch
from normlab.probe.layers import ForwardLayers
from normlab.probe.norms import norms, scaled_norm
from normlab.probe.ranks import Ranks
from normlab.probe.statistics.stream import token_similarity
from normlab.probe.tensors import any_norms
from normlab.probe.weights import Weights
from normlab.runs.columns import SCAN_PROFILE

# How far the weights move, as an RMS, and by how much to correct that if the result is out of range.
_NUDGE, _CORRECTION = 1e-9, 1e4
# A change between these shares of the hidden state is clear of float64's round-off, and still linear.
_LEAST_CHANGE, _MOST_CHANGE = 1e-11, 1e-4
# The std of the noise behind output_change (Liu et al. 2020, arXiv:2004.08249).
_WEIGHT_NOISE = 1e-3


def measure_start(
    layout: Layout, config: Config, batch: DeviceBatch, held_out: DeviceBatch
) -> dict[str, Any]:
    """The SCAN columns and the gradient profile. The model is used up: it is left in float64."""
    model, found = layout.model, _first_pass(layout, batch)
    gradients = {p: p.grad for p in model.parameters() if p.grad is not None}
    model.zero_grad()
    response = _Response(layout, held_out)
    matrices = {matrix.parameter for block in layout.blocks for matrix in block.matrices}
    # At the first step Adam's corrected moments are the gradient and its square.
    rules: dict[str, tuple[OptimizerTraits, Callable[[Tensor, float], Tensor]]] = {
        "adam": (OptimizerTraits(update="sign"), lambda gradient, eps: gradient / (gradient.abs() + eps)),
        "sgd": (OptimizerTraits(update="gradient"), lambda gradient, eps: gradient),
    }
    for name, (traits, rule) in rules.items():
        step = {
            p: -group.scaling.lr * rule(gradients[p], config.adam_eps * group.scaling.eps)
            for group in groups(layout, config, traits)
            for p in group.parameters.values()
            if p in gradients
        }
        of_matrices = response.slope({p: change for p, change in step.items() if p in matrices})
        of_rest = response.slope({p: change for p, change in step.items() if p not in matrices})
        found[f"{name}_update"] = config.lr * _rms(of_matrices + of_rest)
        found[f"{name}_matrix_update"] = config.lr * _rms(of_matrices)
    generator = torch.Generator().manual_seed(derived_seed(config.seed, "weight noise"))
    noise = {p: torch.randn(p.shape, generator=generator).to(p) for p in model.parameters() if p in matrices}
    change = _WEIGHT_NOISE * _rms(response.slope(noise))
    found["output_change"] = change * change
    return found


def _first_pass(layout: Layout, batch: DeviceBatch) -> dict[str, Any]:
    streams: list[Any] = []

    def enter(block: nn.Module, args: Any, kwargs: Any) -> None:
        streams.append(args[0] if args else first_given(kwargs))

    with layout.blocks[0].module.register_forward_pre_hook(enter, with_kwargs=True):
        logits = layout.logits(batch.tokens, batch.real, batch.picked, streams.append)
    entering, leaving = (layout.view(streams[index]).detach()[None] for index in (0, -1))
    streams.clear()
    batch.losses(logits).mean().backward()

    first, last = (_gradient_by_role(layout.blocks[layer]) for layer in (0, -1))
    found = {
        "stream_growth": rms(leaving, batch.real) / rms(entering, batch.real),
        "token_similarity": token_similarity(ForwardLayers([layout.model], entering, leaving, batch.real)),
        "last_ffn_out_grad_norm": last["ffn_out"],
        "first_to_last_grad": first["ffn_out"] / last["ffn_out"],
        "last_query_grad_norm": last["query"],
    }
    weights = Weights(layout, Ranks(leaving.device))
    profile, _ = weights.by_layer(weights.gradient_norms())
    return {name: value.item() for name, value in found.items()} | {SCAN_PROFILE: profile.tolist()}


def _gradient_by_role(block: BlockLayout) -> dict[str, Tensor]:
    gradients = [None if m.parameter.grad is None else m.cut(m.parameter.grad) for m in block.matrices]
    each = any_norms(gradients, next(block.module.parameters()).device)
    found = dict.fromkeys(("query", "ffn_out"), each.new_tensor(math.nan))
    # Experts have many matrices of one role.
    roles = [matrix.role for matrix in block.matrices]
    return found | {role: scaled_norm(each[[one == role for one in roles]]) for role in roles}


class _Response:
    """How the final hidden state follows the weights, by finite differences.

    In float64: no float32 step is both small enough for Post-LN to stay linear and large enough for DeepNorm
    to move at all.
    """

    def __init__(self, layout: Layout, batch: DeviceBatch) -> None:
        self._layout, self._traceless = layout, Traceless(layout.model.double())
        rows = first_rows(len(batch.tokens))
        self._tokens, self._real = batch.tokens[rows], None if batch.real is None else batch.real[rows]
        # Again, or its correction of float32's round-off would count as part of the step.
        self._layout.project_whole()
        self._weights = [p.detach() for p in layout.model.parameters()]
        self._initial_weights = torch._foreach_mul(self._weights, 1.0)
        self._initial = self._hidden()

    def slope(self, step: dict[nn.Parameter, Tensor]) -> Tensor:
        """The change of the hidden state for each unit of `step`; NaN where no step is small enough."""
        length = scaled_norm(norms(list(step.values()))).item() if step else 0.0
        if length == 0 or not math.isfinite(length):
            return torch.full_like(self._initial, 0.0 if length == 0 else math.nan)
        rate = _NUDGE * math.sqrt(sum(p.numel() for p in step)) / length
        change, size = self._change(step, rate), _rms(self._initial)
        least, most = _LEAST_CHANGE * size, _MOST_CHANGE * max(size, 1.0)
        if not least <= _rms(change) <= most:
            rate *= _CORRECTION if _rms(change) < least else 1 / _CORRECTION
            change = self._change(step, rate)
        return change / rate if _rms(change) <= most else torch.full_like(change, math.nan)

    @torch.no_grad()
    def _change(self, step: dict[nn.Parameter, Tensor], rate: float) -> Tensor:
        for parameter, change in step.items():
            parameter.add_(change, alpha=rate)
        self._layout.project_whole()
        hidden = self._hidden()
        torch._foreach_copy_(self._weights, self._initial_weights)
        return hidden - self._initial

    def _hidden(self) -> Tensor:
        """What the head reads, or the last stream if no head is known."""
        layout, first = self._layout, self._tokens.new_zeros(1)
        seen: deque[Any] = deque(maxlen=1)
        with self._traceless(), ExitStack() as hooks:
            if layout.stages is None:
                hooks.enter_context(_OnlyFloat64())
            if layout.stages is None and layout.head is not None:
                hooks.enter_context(layout.head.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
            layout.logits(self._tokens, self._real, first, seen.append)
            hidden: Tensor = (
                layout.view(seen[0]) if layout.stages is None else layout.stages.placement.exit(seen[0])
            )
        return hidden if self._real is None else hidden[self._real]


class _OnlyFloat64(TorchFunctionMode):
    """Many models compute their norms and softmax in float32 whatever they are given, which would drown the nudge."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = tree_map(lambda x: torch.float64 if x is torch.float32 else x, (args, kwargs or {}))
        return (Tensor.double if func is Tensor.float else func)(*args, **kwargs)


def _rms(x: Tensor) -> float:
    return scaled_norm(x.flatten()).item() / math.sqrt(x.numel())
