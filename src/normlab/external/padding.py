"""Which tokens are real, read from the arguments of the modules around a model's blocks."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from normlab.external.hooks import Hook

# For each argument, whether a value other than zero marks a real token.
_MASKS = {"attention_mask": True, "real": True, "src_key_padding_mask": False, "tgt_key_padding_mask": False}


class Padding:
    def __init__(self, model: nn.Module, block_names: list[str], as_hook: Callable[..., Hook]) -> None:
        paths = [name.split(".") for name in block_names]
        around = [[".".join(path[:end]) for end in range(len(path), -1, -1)] for path in paths]
        stacks: dict[str, set[str]] = {}
        for path, names in zip(paths, around, strict=True):
            for name in names:
                stacks.setdefault(name, set()).add(".".join(path[:-1]))
        # A module around both an encoder and a decoder does not say whose mask it was given.
        self._around = [[name for name in names if len(stacks[name]) == 1] for names in around]
        self._real: dict[str, Tensor | None] = {}
        self.handles = []
        for name in dict.fromkeys(name for names in self._around for name in names):
            module = model.get_submodule(name)
            hook = as_hook(self._read, name, list(inspect.signature(module.forward).parameters))
            self.handles.append(module.register_forward_pre_hook(hook, with_kwargs=True))

    def real(self, layer: int) -> Tensor | None:
        """[B, T], from the innermost module that was given a mask in its latest call."""
        return next(
            (real for name in self._around[layer] if (real := self._real.get(name)) is not None), None
        )

    def _read(
        self, name: str, order: list[str], module: nn.Module, args: Any, kwargs: dict[str, Any]
    ) -> None:
        given, self._real[name] = dict(zip(order, args, strict=False)) | kwargs, None
        for argument, marks_real in _MASKS.items():
            if isinstance(mask := given.get(argument), torch.Tensor) and mask.ndim == 2:
                self._real[name] = mask != 0 if marks_real else mask == 0
