"""Steps wait on the device and reach the host in one transfer."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from normlab.runs import RunWriter
from normlab.runs.columns import LAYERS
from normlab.trainer.step import LAYER_COLUMNS, SCALAR_COLUMNS, Measured

_STEP_COLUMNS = (*SCALAR_COLUMNS, "floor", "lr")
_LOSS, _GRAD_NORM, _SKIPPED = (SCALAR_COLUMNS.index(name) for name in ("loss", "grad_norm", "skipped"))


@dataclass(frozen=True)
class Flushed:
    step: int
    loss: float
    finite: bool


class MetricsQueue:
    """`writer` is None on every rank but the first."""

    def __init__(self, writer: RunWriter | None) -> None:
        self._writer = writer
        self._waiting: list[tuple[int, Measured, tuple[float, float]]] = []

    def add(self, step: int, measured: Measured, floor: float, lr: float) -> None:
        self._waiting.append((step, measured, (floor, lr)))

    def flush(self) -> Flushed:
        """Write the waiting steps. The record ends with the first that is not finite."""
        waiting, self._waiting = self._waiting, []
        entries, columns = [], {}
        for step, measured, _ in waiting:
            for table, (names, tensor) in _tables(measured).items():
                columns[table] = names
                entries.append((table, step, tensor))
        host = torch.cat([tensor.flatten() for *_, tensor in entries]).cpu().numpy()
        rows: dict[str, dict[int, NDArray[np.floating]]] = {}
        for table, step, tensor in entries:
            rows.setdefault(table, {})[step] = host[: tensor.numel()].reshape(tensor.shape)
            host = host[tensor.numel() :]

        losses = []
        for last, _, known in waiting:
            scalars = rows["steps"][last] = np.append(rows["steps"][last], known)
            losses.append(scalars[_LOSS])
            finite = bool(np.isfinite(scalars[[_LOSS, _GRAD_NORM]]).all() or scalars[_SKIPPED])
            if not finite:
                break
        if self._writer is not None:
            # The steps go last, so that a reader who sees a step also finds its layers.
            for table in sorted(rows, key=lambda table: table == "steps"):
                if steps := [step for step in rows[table] if step <= last]:
                    self._writer.append(table, columns[table], steps, [rows[table][step] for step in steps])
        return Flushed(last, float(np.mean(losses)), finite)


def _tables(measured: Measured) -> dict[str, tuple[tuple[str, ...], torch.Tensor]]:
    """Each table's columns and values. An occasional column has a table of its own, so a branch can add one."""
    details = {name: values for name, values in measured.details.items() if name in LAYERS}
    # What a method records may come and go during a run.
    recorded = {name: values for name, values in measured.details.items() if name not in LAYERS}
    tables: dict[str, tuple[tuple[str, ...], torch.Tensor]] = {
        name: ((name,), values[..., None]) for name, values in (measured.occasional | recorded).items()
    }
    if measured.layers is not None:
        tables["layers"] = LAYER_COLUMNS, measured.layers
    if details:
        tables["details"] = tuple(details), torch.stack(list(details.values()), dim=1)
    return tables | {"steps": (_STEP_COLUMNS, measured.scalars)}
