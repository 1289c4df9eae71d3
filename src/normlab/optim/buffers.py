"""A group's parameters, end to end in one tensor.

A deep stack has thousands of small parameters, and a call for each costs more than its arithmetic. In one
tensor they are zeroed, clipped and, if the optimiser allows it, updated in one call.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

State = dict[str, Any]
# Kernels are fastest on aligned memory, and compiled ones copy what is not.
_ALIGNMENT = 16


class FlatBuffer:
    """Takes over the memory of the parameters. Each holds `matrices` matrices, one above the other."""

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        packing: Literal["flat", "stacked"] | None,
        matrices: int,
    ) -> None:
        self.parameters, self._packed = parameters, packing is not None
        first, alignment = next(iter(parameters.values())), 1 if packing == "stacked" else _ALIGNMENT
        self._sizes = _aligned_sizes(parameters, alignment)
        weights = first.new_zeros(sum(self._sizes))
        self.gradient = torch.zeros_like(weights)
        for parameter, place in zip(parameters.values(), self.views(weights), strict=True):
            parameter.data = place.copy_(parameter.detach())

        def arranged(flat: Tensor) -> dict[str, Tensor]:
            if packing is not None:
                shape = (
                    (-1,)
                    if packing == "flat"
                    else (-1, first.shape[:-1].numel() // matrices, first.shape[-1])
                )
                return {"": flat.view(shape)}
            return {
                f"{name}#{index}" if matrices > 1 else name: part
                for name, view in zip(parameters, self.views(flat), strict=True)
                for index, part in enumerate(view.flatten(0, -2).chunk(matrices) if matrices else [view])
            }

        self._offer(arranged(weights), arranged(self.gradient).values())

    def _offer(self, weights: Mapping[str, Tensor], gradients: Iterable[Tensor]) -> None:
        self._places = list(zip(weights.values(), gradients, strict=True))
        self.tensors = {name: nn.Parameter(part) for name, part in weights.items()}
        """What the optimiser is given. They share the parameters' memory."""
        self.reattach()

    def views(self, flat: Tensor) -> list[Tensor]:
        parts = zip(self.parameters.values(), flat.reshape(-1).split(self._sizes), strict=True)
        return [part[: p.numel()].view(p.shape) for p, part in parts]

    @torch.no_grad()
    def reattach(self) -> None:
        """An optimiser may assign to `.data` or `.grad`, which would cut a tensor off from the model."""
        for tensor, (weights, gradient) in zip(self.tensors.values(), self._places, strict=True):
            if tensor.data_ptr() != weights.data_ptr():
                tensor.data = weights.copy_(tensor)
            tensor.grad = gradient

    def split_state(self, states: Mapping[Any, State]) -> dict[str, State]:
        """The optimiser's state by parameter name, as if it had been given the parameters one by one."""
        own = {name: states[tensor] for name, tensor in self.tensors.items() if states.get(tensor)}
        if not (self._packed and own):
            return own
        shape, count = self.tensors[""].shape, len(self.parameters)
        parts = {
            key: self.views(value) if getattr(value, "shape", None) == shape else [value] * count
            for key, value in own[""].items()
        }
        return {name: {key: parts[key][index] for key in parts} for index, name in enumerate(self.parameters)}

    def join_state(self, saved: Mapping[str, State]) -> list[State]:
        """The reverse: the state of each of `tensors`."""
        if not self._packed:
            return [saved.get(name, {}) for name in self.tensors]
        (name, first), tensor = next(iter(self.parameters.items())), self.tensors[""]
        state = dict(saved.get(name, {}))
        for key, value in state.items():
            if key != "step" and getattr(value, "shape", None) == first.shape:
                state[key] = torch.zeros_like(tensor)
                torch._foreach_copy_(self.views(state[key]), [saved[name][key] for name in self.parameters])
            elif isinstance(value, Tensor):
                state[key] = value.clone()
        return [state]


class ShardBuffer(FlatBuffer):
    """For shards, whose memory is FSDP2's. Only their gradients lie in one tensor."""

    def __init__(self, parameters: Mapping[str, nn.Parameter]) -> None:
        self.parameters, self._packed = parameters, False
        self._sizes = _aligned_sizes(parameters, _ALIGNMENT)
        self.gradient = next(iter(parameters.values())).new_zeros(sum(self._sizes))
        self._offer({name: p.detach() for name, p in parameters.items()}, self.views(self.gradient))


def _aligned_sizes(parameters: Mapping[str, nn.Parameter], alignment: int) -> list[int]:
    return [-(-p.numel() // alignment) * alignment for p in parameters.values()]
