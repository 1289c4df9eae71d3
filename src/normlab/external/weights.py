"""The columns that come from the parameters of a user's model and from their gradients.

Each comes in two halves: norms that a rank takes of its own shards, and columns made of all ranks' norms.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.external.parameter_roles import Matrix, assign_roles
from normlab.external.tensors import Columns, any_norms, local_gradient, local_part, vector
from normlab.probe.gradients import GRADIENT_COLUMNS, GradientNorms
from normlab.probe.matrices import ROLES, SPECTRAL_COLUMNS, Matrices
from normlab.probe.spectral import spectral_norms


class Weights:
    """Build it at the first step, when the model is on its devices and its lazy layers exist.

    `share` weights a parameter's squared norm in a sum over the ranks.
    """

    def __init__(
        self,
        model: nn.Module,
        blocks: Sequence[nn.Module],
        device: torch.device,
        share: Callable[[nn.Parameter], float],
    ) -> None:
        self._device = device
        seen: set[nn.Parameter] = set()
        self._blocks = [assign_roles(block, seen) for block in blocks]
        self._parts = [(block.attention, block.ffn, block.rest) for block in self._blocks]
        self.has_attention = all(block.attention for block in self._blocks)
        outside = [p for p in model.parameters() if p not in seen]
        self.parameters = [p for parts in self._parts for part in parts for p in part] + outside
        # The table only groups norms, so stand-ins on one device serve for parameters on several.
        stand_in = {p: nn.Parameter(torch.empty(0, device=device)) for p in self.parameters}
        self._groups = GradientNorms(
            [[[stand_in[p] for p in part] for part in parts] for parts in self._parts],
            [stand_in[p] for p in outside],
        )
        self._factors = vector([share(p) ** 0.5 for p in self.parameters], device)
        self.matrices = [matrix for block in self._blocks for matrix in block.matrices]
        place = {p: index for index, p in enumerate(self.parameters)}
        self._owners = vector([place[matrix.parameter] for matrix in self.matrices], device, torch.int64)
        self._snapshot: list[Tensor | None] | None = None

    def gradient_norms(self, scales: Tensor | float) -> Tensor:
        return any_norms(list(map(local_gradient, self.parameters)), self._device) * self._factors / scales

    def matrix_norms(self, scales: Tensor | float) -> Columns:
        """Before the update. This also keeps a copy of the matrices that train, for `update_norms`."""
        self._snapshot = None
        weights = [matrix.cut(local_part(matrix.parameter)) for matrix in self.matrices]
        gradients = [None if (g := local_gradient(m.parameter)) is None else m.cut(g) for m in self.matrices]
        found = {
            "matrix_gradients": any_norms(gradients, self._device) * (self._factors / scales)[self._owners],
            "matrix_sizes": any_norms(weights, self._device) * self._factors[self._owners],
        }
        self._snapshot = [
            w.clone() if m.trains else None for m, w in zip(self.matrices, weights, strict=True)
        ]
        return found

    def update_norms(self) -> Tensor | None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return None
        changes = [
            None if before is None else before.sub_(matrix.cut(local_part(matrix.parameter)))
            for matrix, before in zip(self.matrices, snapshot, strict=True)
        ]
        return any_norms(changes, self._device) * self._factors[self._owners]

    def gradient_columns(self, norms: Tensor) -> tuple[Columns, Columns]:
        """The whole model's columns, and those by layer."""
        norms = F.pad(norms, (0, 1))
        whole = {"grad_norm": self._groups.total(norms), "outer_grad_norm": self._groups.outside(norms)}
        total, *parts = self._groups.by_layer(norms).T
        columns = [total, *map(_unless_all_frozen, parts, zip(*self._parts, strict=True))]
        layers = dict(zip(GRADIENT_COLUMNS, map(self.unless_frozen, columns), strict=True))
        if not self.has_attention:
            del layers["attn_grad_norm"], layers["ffn_grad_norm"]
        return whole, layers

    def matrix_gradient_columns(self, norms: Tensor, eps: Mapping[nn.Parameter, float]) -> Columns:
        roles, trained = {matrix.role for matrix in self.matrices}, self.trained()
        table = self._by_layer(trained, norms, lambda matrices, own: matrices.gradients(own, 1.0))
        columns = {f"{role}_grad_norm": _column(table, at) for at, role in enumerate(ROLES) if role in roles}
        if not any(matrix.parameter in eps for matrix in self.matrices):
            return columns
        # Each matrix has the eps of its own optimiser and group.
        ratios = norms / vector([eps.get(matrix.parameter, 1.0) for matrix in self.matrices], self._device)
        with_eps = {matrix for matrix in trained if matrix.parameter in eps}
        table = self._by_layer(with_eps, ratios, lambda matrices, own: matrices.gradients(own, 1.0))
        wanted = {
            "grad_rms_over_eps": True,
            "qk_grad_rms_over_eps": {"query", "key"} <= roles,
            "min_grad_rms_over_eps": "other" not in roles,
        }
        return columns | {
            name: _column(table, at) for at, name in enumerate(wanted, len(ROLES)) if wanted[name]
        }

    def spectral_columns(self) -> Columns:
        """Before the update, and only where this rank holds the whole matrices."""
        weights = [matrix.cut(local_part(matrix.parameter)) for matrix in self.matrices]
        plain = [
            w if w.ndim == 2 and w.is_floating_point() and w.itemsize > 1 and not w.is_meta else None
            for w in weights
        ]
        each = spectral_norms(plain, self._device)
        table = self._by_layer(
            set(self.matrices), each, lambda matrices, own: matrices.spectral(torch.cat(own))
        )
        wanted = {"spectral_norm", *(f"{matrix.role}_spectral_norm" for matrix in self.matrices)}
        return {name: values for name, values in zip(SPECTRAL_COLUMNS, table, strict=True) if name in wanted}

    def update_columns(self, sizes: Tensor, changes: Tensor | None, trained: set[Matrix]) -> Columns:
        def total(chosen: set[Matrix], norms: Tensor) -> Tensor:
            return _column(
                self._by_layer(chosen, norms, lambda matrices, own: matrices.size(own)[:, None]), 0
            )

        columns = {"weight_norm": total(set(self.matrices), sizes)}
        if changes is not None:
            size = total(trained, sizes)
            columns["update_ratio"] = total(trained, changes) / size.where(size > 0, math.nan)
        return columns

    def trained(self) -> set[Matrix]:
        """Asked anew each time, since a loop may thaw its layers one by one."""
        return {matrix for matrix in self.matrices if matrix.trains}

    def unless_frozen(self, values: Tensor) -> Tensor:
        """NaN for the blocks with nothing of their own to train."""
        return _unless(
            values, [not any(p.requires_grad for part in own for p in part) for own in self._parts]
        )

    def _by_layer(
        self, chosen: set[Matrix], norms: Tensor, statistic: Callable[[Matrices, list[Tensor]], Tensor]
    ) -> Tensor:
        """[columns, layers] over the chosen matrices, each of which its norm stands for."""
        layers = [[matrix for matrix in block.matrices if matrix in chosen] for block in self._blocks]
        if not chosen:
            return norms.new_full((1, len(layers)), math.nan)
        shapes = [[(m.role, torch.empty(m.entries, device="meta")) for m in layer] for layer in layers]
        own = [norm for matrix, norm in zip(self.matrices, norms.split(1), strict=True) if matrix in chosen]
        return _unless(statistic(Matrices(shapes, self._device), own).T, [not layer for layer in layers])


def _column(table: Tensor, index: int) -> Tensor:
    """A table of no matrices has one row, of NaN."""
    return table[min(index, len(table) - 1)]


def _unless(values: Tensor, absent: list[bool]) -> Tensor:
    """[..., layers], with NaN where there is nothing to measure: a zero would read as one that vanished."""
    return values.masked_fill(vector(absent, values.device, torch.bool), math.nan) if any(absent) else values


def _unless_all_frozen(values: Tensor, groups: Sequence[list[nn.Parameter]]) -> Tensor:
    return _unless(values, [bool(group) and not any(p.requires_grad for p in group) for group in groups])
