"""Activations, measured for a stack of layers at once.

Streams are [layers, B, T, D], and `real` is [B, T], false at padding, or None.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from normlab.probe.norms import scaled_norm
from normlab.probe.tensors import Columns

# Attention statistics of longer rows use this many evenly spaced queries.
MOST_QUERIES = 512


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def without_padding(x: Tensor, real: Tensor | None) -> Tensor:
    return wide(x if real is None else x.where(real[..., None], 0))


def real_share(real: Tensor | None) -> Tensor | float:
    return 1.0 if real is None else real.float().mean()


def rms(x: Tensor, real: Tensor | None) -> Tensor:
    x = without_padding(x, real)
    result: Tensor = _whole_norm(x) / (x[0].numel() * real_share(real)) ** 0.5
    return result


def relative_change(base: Tensor, changed: Tensor, real: Tensor | None) -> Tensor:
    """|changed - base| / |base|; NaN where the base is zero."""
    base, changed = without_padding(base, real), without_padding(changed, real)
    size = _whole_norm(base)
    return _whole_norm(changed - base) / size.where(size > 0, math.nan)


def first_rows(batch_size: int) -> slice:
    """A quarter of the batch is enough for statistics that are means over many features."""
    return slice(-(-batch_size // 4))


def sampled_rows(filled: Tensor) -> Tensor:
    """The first quarter of a batch. If none of those rows is `filled`, being all padding, the first that are."""
    quarter = first_rows(len(filled))
    return (~(filled | filled[quarter].any())).to(torch.uint8).argsort(stable=True)[quarter]


def sampled_queries(length: int) -> slice:
    return slice(None, None, -(-length // MOST_QUERIES))


class Stacked:
    """Measures many layers' tensors at once, holding only a few megabytes of them at a time.

    `measure` takes the rows and a stack of each tensor, and gives a value for each row under each name.
    """

    # Small stacks stay in the CPU's cache; an accelerator wants few kernels.
    _CPU_VALUES, _ACCELERATOR_VALUES = 1 << 19, 1 << 22

    def __init__(self, measure: Callable[..., Columns]) -> None:
        self._measure = measure
        self._waiting: dict[tuple[torch.Size, ...], list[tuple[int, tuple[Tensor, ...]]]] = {}
        self._found: dict[str, dict[int, Tensor]] = {}

    def add(self, row: int, *tensors: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in tensors)
        waiting = self._waiting.setdefault(shapes, [])
        waiting.append((row, tensors))
        most = self._CPU_VALUES if tensors[0].is_cpu else self._ACCELERATOR_VALUES
        if len(waiting) * tensors[0].numel() >= most:
            self._work_off(self._waiting.pop(shapes))

    def columns(self, rows: int, device: torch.device) -> Columns:
        """[rows] for each name: NaN for a row that was never added, the largest for one added several times."""
        while self._waiting:
            self._work_off(self._waiting.popitem()[1])
        absent = torch.full((), math.nan, device=device)
        return {
            name: torch.stack([found.get(row, absent).to(device) for row in range(rows)])
            for name, found in self._found.items()
        }

    def _work_off(self, waiting: list[tuple[int, tuple[Tensor, ...]]]) -> None:
        rows, tensors = zip(*waiting, strict=True)
        stacks = [torch.stack(stack) for stack in zip(*tensors, strict=True)]
        with torch.autocast(stacks[0].device.type, enabled=False):
            columns = self._measure(rows, *stacks)
        for name, values in columns.items():
            found = self._found.setdefault(name, {})
            for row, value in zip(rows, values.float(), strict=True):
                found[row] = value.maximum(found[row]) if row in found else value


def _whole_norm(x: Tensor) -> Tensor:
    return scaled_norm(scaled_norm(x.flatten(1, -3).flatten(2)))
