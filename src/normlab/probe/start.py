"""A model at initialisation: its first forward and backward pass, and what its first step would change."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.config.method import OptimizerTraits
from normlab.model.block import Block
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.model.init import derived_seed
from normlab.model.roles import probe_groups
from normlab.optim.groups import groups
from normlab.probe import statistics
from normlab.probe.batch import DeviceBatch
from normlab.probe.gradients import GradientNorms
from normlab.probe.norms import norms, scaled_norm
from normlab.probe.passes import Traceless
from normlab.runs.columns import SCAN_PROFILE

# How far the weights move, as an RMS, and by how much to correct that if the result is out of range.
_NUDGE, _CORRECTION = 1e-9, 1e4
# A change between these shares of the hidden state is clear of float64's round-off, and still linear.
_LEAST_CHANGE, _MOST_CHANGE = 1e-11, 1e-4
# The std of the noise behind output_change (Liu et al. 2020, arXiv:2004.08249).
_WEIGHT_NOISE = 1e-3


def measure_start(model: Encoder, batch: DeviceBatch, held_out: DeviceBatch) -> dict[str, Any]:
    """The SCAN columns and the gradient profile. The model is used up: it is left in float64."""
    found = _first_pass(model, batch)
    gradients = {p: p.grad for p in model.parameters() if p.grad is not None}
    model.zero_grad()
    response, config = _Response(model, held_out), model.config
    matrices = {
        layer.weight
        for block in model.blocks
        for _, branch in block.sublayers
        for layer, _ in branch.linears()
    }
    # At the first step Adam's corrected moments are the gradient and its square.
    rules: dict[str, tuple[OptimizerTraits, Callable[[Tensor, float], Tensor]]] = {
        "adam": (OptimizerTraits(update="sign"), lambda gradient, eps: gradient / (gradient.abs() + eps)),
        "sgd": (OptimizerTraits(update="gradient"), lambda gradient, eps: gradient),
    }
    for name, (traits, rule) in rules.items():
        step = {
            p: -group.scaling.lr * rule(gradients[p], config.adam_eps * group.scaling.eps)
            for group in groups(model, config, traits)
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


def _first_pass(model: Encoder, batch: DeviceBatch) -> dict[str, Any]:
    flow = model.embed(batch.tokens, batch.real)
    entering = model.placement.view(flow.stream).detach()[None]
    for block in model.blocks:
        flow = model.through(block, flow)
    leaving = model.placement.view(flow.stream).detach()[None]
    F.cross_entropy(model.read_out(flow.stream, batch.picked), batch.targets).backward()

    first, last = (_gradient_by_role(model.blocks[layer]) for layer in (0, -1))
    gradients = GradientNorms(*probe_groups(layout_of(model)))
    geometry = statistics.geometry(entering, leaving, flow.real)[0]
    found = {
        "stream_growth": statistics.rms(leaving, flow.real) / statistics.rms(entering, flow.real),
        "token_similarity": geometry[statistics.GEOMETRY_COLUMNS.index("token_similarity")],
        "last_ffn_out_grad_norm": last["ffn_out"],
        "first_to_last_grad": first["ffn_out"] / last["ffn_out"],
        "last_query_grad_norm": last["query"],
    }
    profile = gradients.by_layer(gradients.measure())[:, 0]
    return {name: value.item() for name, value in found.items()} | {SCAN_PROFILE: profile.tolist()}


def _gradient_by_role(block: nn.Module) -> dict[str, Tensor]:
    assert isinstance(block, Block)
    return {role: norms([gradient])[0] for role, gradient in block.matrices(gradients=True)}


class _Response:
    """How the final hidden state follows the weights, by finite differences.

    In float64: no float32 step is both small enough for Post-LN to stay linear and large enough for DeepNorm
    to move at all.
    """

    def __init__(self, model: Encoder, batch: DeviceBatch) -> None:
        self._model, self._traceless = model.double(), Traceless(model)
        rows = statistics.first_rows(len(batch.tokens))
        self._tokens, self._real = batch.tokens[rows], None if batch.real is None else batch.real[rows]
        # Again, or its correction of float32's round-off would count as part of the step.
        model.project()
        self._weights = [p.detach() for p in model.parameters()]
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
        self._model.project()
        hidden = self._hidden()
        torch._foreach_copy_(self._weights, self._initial_weights)
        return hidden - self._initial

    def _hidden(self) -> Tensor:
        model = self._model
        with self._traceless():
            flow = model.embed(self._tokens, self._real)
            for block in model.blocks:
                flow = model.through(block, flow)
            hidden = model.placement.exit(flow.stream)
        return hidden if flow.real is None else hidden[flow.real]


def _rms(x: Tensor) -> float:
    return scaled_norm(x.flatten()).item() / math.sqrt(x.numel())
