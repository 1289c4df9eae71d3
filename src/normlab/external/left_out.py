"""The parameters that get gradients, but that no optimiser holds and nothing else changes."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from normlab.probe.tensors import is_measurable


class LeftOut:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.held: set[Tensor] = set()
        """The parameters of the optimisers that were given, or seen to step."""
        self._suspects: dict[Tensor, tuple[int, Tensor]] = {}
        self._changed: set[Tensor] = set()

    def see(self, step: int) -> None:
        """After a backward pass."""
        for p in self._model.parameters():
            is_known = p in self.held or p in self._suspects or p in self._changed
            if not is_known and p.grad is not None and type(p) is nn.Parameter and is_measurable(p):
                self._suspects[p] = step, _checksum(p)

    def names(self, step: int) -> dict[str, int]:
        """Each with the step at which it was first seen. A module stands for all its parameters."""
        for p, (_, checksum) in list(self._suspects.items()):
            # A loop may update some parameters by hand, or copy them from an optimiser's own.
            if p in self.held or not p.requires_grad or not torch.equal(checksum, _checksum(p)):
                self._changed.add(p)
                del self._suspects[p]
        since = {p: first for p, (first, _) in self._suspects.items() if first < step}
        return dict(_named(self._model, "", since)) if since and self.held else {}


def _checksum(p: Tensor) -> Tensor:
    values = p.detach().flatten()
    return torch.stack([values.sum(), values[::2].sum(), values[0]])


def _named(module: nn.Module, prefix: str, since: dict[Tensor, int]) -> Iterator[tuple[str, int]]:
    yield from ((prefix + name, since[p]) for name, p in module.named_parameters(recurse=False) if p in since)
    for name, child in module.named_children():
        trained = [p for p in child.parameters() if p.requires_grad]
        if trained and all(p in since for p in trained):
            yield prefix + name, min(since[p] for p in trained)
        else:
            yield from _named(child, f"{prefix}{name}.", since)
