"""The per-layer statistics that are too expensive for every step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from normlab.config import Config
from normlab.model.encoder import Encoder
from normlab.probe.batch import DeviceBatch
from normlab.probe.failures import Failures
from normlab.probe.inside import INSIDE_COLUMNS, InsidePass, Watched
from normlab.probe.matrices import MATRIX_COLUMNS, SPECTRAL_COLUMNS, Matrices
from normlab.probe.norms import norms
from normlab.probe.passes import Traceless
from normlab.probe.spectral import spectral_norms
from normlab.probe.statistics import first_rows
from normlab.probe.weights import Weights

DETAIL_COLUMNS = (*MATRIX_COLUMNS, *SPECTRAL_COLUMNS, *INSIDE_COLUMNS)
_ON_EPS = {name for name in MATRIX_COLUMNS if name.endswith("over_eps")}
_OF_MATRICES = "the matrices' gradients and updates"


class Details:
    """Build it after the optimiser, which moves the weights. `eps` is Adam's, if Adam trains the matrices."""

    def __init__(
        self,
        model: Encoder,
        config: Config,
        eps: float | None,
        failures: Failures | None = None,
        weights: Weights | None = None,
    ) -> None:
        self._failures = failures or Failures()
        self._model, self._config, self._eps = model, config, eps
        self._weights = weights or Weights(model)
        self._blocks = self._weights.blocks
        self._watched = [Watched(block) for block in self._blocks]
        self._traceless = Traceless(model)
        self._matrices = Matrices(self._weights.shapes, model.embedding.weight.device, self._weights.norms)
        self._on_stream = [
            [
                p.detach()
                for norm in block.modules()
                if norm in model.stream_norms
                for p in norm.parameters(recurse=False)
            ]
            for block in self._blocks
        ]
        self._norms_before: list[Tensor] = []
        self._snapshot: Sequence[Tensor] = ()
        self._found: dict[str, Tensor] = {}

    def due(self, step: int) -> bool:
        return self._config.probe.details_due(step, self._config.steps)

    def before_update(self, batch: DeviceBatch) -> None:
        """Call after backward, with the gradients unscaled and not yet clipped."""
        absent = torch.full((len(self._blocks),), math.nan, device=batch.tokens.device)
        self._found = dict.fromkeys(DETAIL_COLUMNS, absent)
        if any(self._on_stream):
            self._found["stream_norm_update"] = absent
        self._measure_inside(batch)
        self._measure_matrices(batch)

    def _measure_inside(self, batch: DeviceBatch) -> None:
        rows = first_rows(self._config.batch_size)
        real = None if batch.real is None else batch.real[rows]
        with self._failures("the statistics from inside the blocks"), self._traceless():
            self._found |= InsidePass(self._model, batch.tokens[rows], real).measure(self._watched)

    def _measure_matrices(self, batch: DeviceBatch) -> None:
        found = self._found
        with self._failures("the spectral norms"):
            each = spectral_norms(self._weights.whole_matrices(), batch.tokens.device)
            found |= zip(SPECTRAL_COLUMNS, self._matrices.spectral(each).T, strict=True)
        with self._failures(_OF_MATRICES):
            by_matrix = self._weights.held_matrices(gradients=True)
            gradients = self._matrices.gradients(by_matrix, self._eps or 1.0)
            found |= zip(MATRIX_COLUMNS[:-2], gradients.T, strict=True)
            self._norms_before = [p.clone() for layer in self._on_stream for p in layer]
            self._snapshot = self._matrices.snapshot(self._weights.held)

    def after_update(self) -> dict[str, Tensor]:
        """[layers] for each column that applies. Call after the optimiser's step and the placement's projection."""
        found, snapshot, self._snapshot = self._found, self._snapshot, ()
        if snapshot:
            with self._failures(_OF_MATRICES):
                found |= zip(
                    MATRIX_COLUMNS[-2:], self._matrices.update(snapshot, self._weights.held).T, strict=True
                )
                if self._norms_before:
                    found["stream_norm_update"] = self._stream_norm_update()
        return {name: values for name, values in found.items() if self._eps or name not in _ON_EPS}

    def _stream_norm_update(self) -> Tensor:
        now = [p for layer in self._on_stream for p in layer]
        changes = norms(torch._foreach_sub(now, self._norms_before))
        changes /= torch.tensor([p.numel() for p in now], device=changes.device).sqrt()
        return torch.stack([part.sum() for part in changes.split([len(layer) for layer in self._on_stream])])
