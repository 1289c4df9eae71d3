"""The one recorder, of `normlab train` and of `Probe`: from a model's layout to the rows of its record."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from normlab.model.layout import Layout, Matrix
from normlab.probe.batch import DeviceBatch
from normlab.probe.hooked import HookedPass
from normlab.probe.inside import ExtraPass
from normlab.probe.layers import StepLayers
from normlab.probe.matrices import Matrices
from normlab.probe.measuring import Statistics
from normlab.probe.notes import lacking
from normlab.probe.ranks import Ranks
from normlab.probe.sink import STEPS, Sink
from normlab.probe.statistic import Statistic
from normlab.probe.streams import STREAM_VECTORS, combined
from normlab.probe.tensors import Columns
from normlab.probe.weights import Weights
from normlab.runs.columns import LAYERS

_NO_MATRICES = lacking("the columns from matrices")


@dataclass
class Measured:
    """What a step leaves on the device."""

    metrics: Columns = field(default_factory=dict)
    layers: Columns = field(default_factory=dict)
    details: Columns = field(default_factory=dict)
    occasional: Columns = field(default_factory=dict)
    """Columns that only some runs or steps have, each one value or [layers]."""
    awaiting: tuple[StepLayers, dict[Matrix, Tensor]] | None = None
    """Until `after_update`: the step's layers, and a copy of this rank's part of the trained matrices."""


class Recorder:
    """Build it once the model is on its devices. Nothing here waits for a device or changes the model.

    Each of `after_backward` and `after_update` makes one exchange between the ranks, whatever fails after it.
    """

    def __init__(
        self, layout: Layout, sink: Sink, ranks: Ranks | None = None, own: Sequence[Statistic] = ()
    ) -> None:
        self.layout, self.sink = layout, sink
        self._ranks = ranks = ranks or Ranks(next(layout.model.parameters()).device)
        self.weights = Weights(layout, ranks)
        self._matrices = Matrices(layout, self.weights, ranks.device)
        self.statistics = Statistics(own, sink.notes)
        sink.definitions |= {statistic.name: statistic.column for statistic in own}
        self._inside = (
            HookedPass(layout, self.statistics, sink.routings)
            if layout.stages is None
            else ExtraPass(layout, self.statistics)
        )
        self._unknown_by_layer = torch.full((len(layout.blocks),), math.nan, device=ranks.device)
        self._unknown_by_matrix = torch.full((len(self._matrices.all),), math.nan, device=ranks.device)
        self._has_skipped_layers: Tensor | bool = False

    @torch.no_grad()
    def after_backward(
        self,
        streams: Columns | None,
        detailed: bool = False,
        scales: Tensor | float = 1.0,
        eps: Mapping[nn.Parameter, float] | None = None,
        loss: Callable[[], Tensor] | None = None,
    ) -> Measured:
        """Call before clipping. `streams` has this rank's STREAM_VECTORS; with None no layer is measured.

        `StepLayers` describes the last three arguments.
        """
        norms = self._own_norms(detailed, scales)
        # Every rank sends vectors of the same lengths, whatever it has failed to measure.
        unknown = dict.fromkeys(STREAM_VECTORS if self._ranks.size > 1 else (), self._unknown_by_layer)
        gathered = self._ranks.gather(norms | unknown | (streams or {}))
        norms = {name: self._ranks.total(gathered[name]) for name in norms}
        measured = Measured(self.weights.totals(norms["gradients"]))
        if streams is None:
            return measured
        streams = combined(
            [{name: gathered[name][rank] for name in streams} for rank in range(self._ranks.size)]
        )
        layers = StepLayers(
            self.layout, self.weights, self._matrices, self._ranks, norms, streams, scales, eps or {}, loss
        )
        measured.layers = self.statistics.measure("step", layers)
        if detailed:
            measured.details = self.statistics.measure("details", layers)
            self.statistics.before_update(layers)
            measured.awaiting = layers, self._snapshot()
        if "calls" in streams:
            self._mark_skipped_layers(measured, streams["calls"] == 0)
        return measured

    def extra_pass(self, batch: DeviceBatch, batch_size: int) -> Columns:
        """The details from a forward pass of the recorder's own."""
        with self.sink.notes.guard(lacking("the statistics from inside the blocks")):
            return self._inside.measure(batch, batch_size)
        return {}

    @torch.no_grad()
    def after_update(self, measured: Measured) -> None:
        """Add the columns on what the optimiser has changed. Call it before anything else moves the weights."""
        if measured.awaiting is None:
            return
        (layers, snapshot), measured.awaiting = measured.awaiting, None
        matrices, changes = self._matrices, self._unknown_by_matrix
        with self.sink.notes.guard(_NO_MATRICES):
            if snapshot:
                torch._foreach_sub_(list(snapshot.values()), list(map(matrices.weight, snapshot)))
                changes = matrices.norms(list(map(snapshot.get, matrices.all)), self.weights.factors)
                layers.changes = snapshot
        if self._ranks.sharded and matrices.all:
            changes = self._ranks.total(self._ranks.gather({"changes": changes})["changes"])
        layers.norms["matrix_changes"] = changes
        measured.details |= self.statistics.measure("update", layers)

    def add(self, step: int, measured: Measured, **known: float) -> None:
        """Hand a step to the sink. `known` holds the whole model's columns that are on the host already."""
        self.sink.add(STEPS, step, {**measured.metrics, **known})
        # A column that may come and go has a table of its own, so that its gaps are not taken for NaN.
        tables = {"layers": measured.layers, "details": measured.details, "": measured.occasional}
        for table, columns in tables.items():
            for name, values in columns.items():
                self.sink.add(table if table and name in LAYERS else name, step, {name: values})

    def _own_norms(self, detailed: bool, scales: Tensor | float) -> Columns:
        matrices, factors = self._matrices, self.weights.factors / scales
        gradients = self.weights.gradient_norms()
        norms = {"gradients": gradients * factors if isinstance(factors, Tensor) else gradients}
        if detailed and matrices.all:
            norms |= dict.fromkeys(("matrix_gradients", "matrix_sizes"), self._unknown_by_matrix)
            with self.sink.notes.guard(_NO_MATRICES):
                norms["matrix_gradients"] = matrices.norms(
                    list(map(matrices.gradient, matrices.all)), factors
                )
                weights = list(map(matrices.weight, matrices.all))
                norms["matrix_sizes"] = matrices.norms(weights, self.weights.factors)
        return norms

    def _snapshot(self) -> dict[Matrix, Tensor]:
        if trained := [matrix for matrix in self._matrices.all if matrix.parameter.requires_grad]:
            with self.sink.notes.guard(_NO_MATRICES):
                copies = torch._foreach_mul(list(map(self._matrices.weight, trained)), 1.0)
                return dict(zip(trained, copies, strict=True))
        return {}

    def _mark_skipped_layers(self, measured: Measured, not_called: Tensor) -> None:
        """A layer that was not called, as under LayerDrop, has no gradient, which is not one that vanished."""
        for columns in (measured.layers, measured.details):
            for name in columns.keys() & LAYERS.keys():
                columns[name] = columns[name].masked_fill(not_called & (columns[name] == 0), math.nan)
        # Where NaN stands for such a layer, a value that is not finite must look different.
        self._has_skipped_layers = not_called.any() | self._has_skipped_layers
        may_be_broken = ~not_called & ~measured.metrics["grad_norm"].isfinite() & self._has_skipped_layers
        if (frozen := self.weights.frozen()) is not None:
            may_be_broken &= ~frozen[:, 0]
        for name in measured.layers.keys() & {"grad_norm", "stream_rms"}:
            values = measured.layers[name]
            measured.layers[name] = values.masked_fill(values.isnan() & may_be_broken, math.inf)
