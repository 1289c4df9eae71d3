"""The columns that come from a foreign model's parameters and their gradients."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.errors import ConfigError
from normlab.external.anatomy import Matrix, dissect
from normlab.probe.gradients import GRADIENT_COLUMNS, GradientNorms
from normlab.probe.matrices import MATRIX_COLUMNS, ROLES, Matrices
from normlab.probe.norms import norms

Columns = dict[str, Tensor]


class _AnyGradientNorms(GradientNorms):
    def measure(self) -> Tensor:
        """As the base class does, but a sparse gradient counts by its values."""
        found = [self._no_gradient if p.grad is None else p.grad for p in self._parameters]
        return F.pad(norms([grad.coalesce().values() if grad.is_sparse else grad for grad in found]), (0, 1))


class Weights:
    """Build it at the first step, when the model is on its device and its lazy layers exist."""

    def __init__(self, model: nn.Module, blocks: Sequence[nn.Module]) -> None:
        self._parameters = list(model.parameters())
        self.device = _only_device(model)
        seen: set[nn.Parameter] = set()
        self._blocks = [dissect(block, seen) for block in blocks]
        self._own = [[*block.ffn, *block.attention, *block.rest] for block in self._blocks]
        self.has_attention = all(block.attention for block in self._blocks)
        self._gradients = _AnyGradientNorms(
            [[block.attention, block.ffn, block.rest] for block in self._blocks],
            [p for p in self._parameters if p not in seen],
        )
        self._flat = [matrix for block in self._blocks for matrix in block.matrices]
        self._matrices = self._table([block.matrices for block in self._blocks]) if self._flat else None
        self._snapshot: Sequence[Tensor] = []

    def gradients(self, loss_scale: Tensor | float) -> tuple[Columns, Columns]:
        """The whole model's columns, and those by layer."""
        if all(p.grad is None for p in self._parameters):
            raise ConfigError(
                "No parameter has a gradient. Call probe.step(loss) after backward() and before zero_grad()."
            )
        measured = self._gradients.measure() / loss_scale
        whole = {
            "grad_norm": self._gradients.total(measured),
            "outer_grad_norm": self._gradients.outside(measured),
        }
        total, *parts = self._gradients.by_layer(measured).T
        groups = zip(*((block.attention, block.ffn, block.rest) for block in self._blocks), strict=True)
        columns = [total, *map(_unless_all_frozen, parts, groups)]
        layers = dict(zip(GRADIENT_COLUMNS, map(self.unless_frozen, columns), strict=True))
        if not self.has_attention:
            del layers["attn_grad_norm"], layers["ffn_grad_norm"]
        return whole, layers

    def before_update(self, loss_scale: Tensor | float, eps: float | None) -> Columns:
        if self._matrices is None:
            return {}
        self._snapshot = self._matrices.snapshot(self._current())
        roles = {matrix.role for matrix in self._flat}
        absent = [f"{role}_grad_norm" for role in ROLES if role not in roles]
        absent += [] if {"query", "key"} <= roles else ["qk_grad_rms_over_eps"]
        absent += [] if "other" not in roles else ["min_grad_rms_over_eps"]
        absent += [] if eps else [name for name in MATRIX_COLUMNS if name.endswith("eps")]
        columns = zip(MATRIX_COLUMNS[:-2], self._matrix_gradients(loss_scale, eps or math.nan), strict=True)
        return {name: values for name, values in columns if name not in absent}

    def after_update(self) -> Columns:
        if self._matrices is None:
            return {}
        snapshot, self._snapshot = self._snapshot, []
        size, ratio = self._matrices.update(snapshot, self._current()).T
        return {
            "weight_norm": _unless(size, [not block.matrices for block in self._blocks]),
            "update_ratio": _unless(ratio, [not layer for layer in self._trained()]),
        }

    def unless_frozen(self, values: Tensor) -> Tensor:
        """NaN for the blocks with nothing of their own to train."""
        return _unless(values, [not any(p.requires_grad for p in own) for own in self._own])

    def _trained(self) -> list[list[Matrix]]:
        """Asked anew each time, since a loop may thaw its layers one by one."""
        return [[m for m in block.matrices if m.parameter.requires_grad] for block in self._blocks]

    def _matrix_gradients(self, loss_scale: Tensor | float, eps: float) -> Tensor:
        """[MATRIX_COLUMNS but the last two, layers], of the matrices that train."""
        trained, zero = self._trained(), torch.zeros(1, device=self.device)
        gradients = [
            zero if m.parameter.grad is None else m.cut(m.parameter.grad.to_dense())
            for layer in trained
            for m in layer
        ]
        if not gradients:
            return zero.new_full((len(MATRIX_COLUMNS) - 2, len(trained)), math.nan)
        table = self._table(trained).gradients(gradients, eps, loss_scale)
        return _unless(table.T, [not layer for layer in trained])

    def _table(self, layers: list[list[Matrix]]) -> Matrices:
        return Matrices([[(m.role, m.cut(m.parameter)) for m in layer] for layer in layers], self.device)

    def _current(self) -> list[Tensor]:
        return [matrix.cut(matrix.parameter) for matrix in self._flat]


def _unless(values: Tensor, absent: list[bool]) -> Tensor:
    """[..., layers], with NaN where there is nothing to measure: a zero would read as one that vanished."""
    return values.masked_fill(torch.tensor(absent, device=values.device), math.nan) if any(absent) else values


def _unless_all_frozen(values: Tensor, groups: Sequence[list[nn.Parameter]]) -> Tensor:
    return _unless(values, [bool(group) and not any(p.requires_grad for p in group) for group in groups])


def _only_device(model: nn.Module) -> torch.device:
    devices = {p.device for p in model.parameters()}
    kinds = {type(part).__name__ for part in (*model.parameters(), *model.modules())}
    if len(devices) > 1 or kinds & {"DTensor", "FullyShardedDataParallel"}:
        raise ConfigError(
            "Probe needs the whole model on one device; this one is sharded or split over "
            f"{', '.join(sorted(map(str, devices)))}. DistributedDataParallel works."
        )
    return devices.pop()
