"""An extra forward pass that leaves no trace in the model or in the random generators."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn

from normlab.model.buffers import preserved_buffers
from normlab.model.norms.base import CurrentBatch, Norm


def is_norm(module: nn.Module) -> bool:
    """By name too: most libraries write their own RMSNorm, with no common base class."""
    return isinstance(module, Norm) or type(module).__name__.rstrip("123d").endswith("Norm")


def outermost_norms(module: nn.Module) -> list[nn.Module]:
    return [
        norm
        for child in module.children()
        for norm in ([child] if is_norm(child) else outermost_norms(child))
    ]


def forked_generators(device: torch.device) -> AbstractContextManager[None]:
    """A user's code may draw random numbers at any time."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


class Traceless:
    """Dropout is off, but norms work as in training: running statistics mean nothing early in a run."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._modules = list(model.modules())
        self._in_norms = {part for norm in outermost_norms(model) for part in norm.modules()}
        batch = getattr(model, "batch", None)
        # Where our model's methods read the padding of the pass that is running.
        self._batch = batch if isinstance(batch, CurrentBatch) else CurrentBatch()
        self._has_buffers = any(True for _ in model.buffers())

    @contextmanager
    def __call__(self) -> Iterator[None]:
        model = self._model
        modes, real = [module.training for module in self._modules], self._batch.real
        forked = forked_generators(next(model.parameters()).device)
        with torch.no_grad(), forked, preserved_buffers(model if self._has_buffers else nn.Identity()):
            self._set_modes([module in self._in_norms for module in self._modules])
            try:
                yield
            finally:
                self._set_modes(modes)
                self._batch.real = real

    def _set_modes(self, modes: list[bool]) -> None:
        for module, mode in zip(self._modules, modes, strict=True):
            # Module.__setattr__ is slow enough to matter at depth.
            vars(module)["training"] = mode
