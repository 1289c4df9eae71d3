"""The run's torch.optim optimiser, over the groups that the parameters' roles give."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from normlab.config import Config
from normlab.model.encoder import Encoder
from normlab.model.site import instantiate
from normlab.optim.buffers import FlatBuffer, State
from normlab.optim.groups import groups


class Optimizer:
    """Build it once the model is on its device. A parameter that backward misses has a gradient of zero."""

    def __init__(self, model: Encoder, config: Config) -> None:
        self._groups = groups(model, config)
        packing = config.optimizer.about.optimizer.packing
        self._buffers = [FlatBuffer(group.parameters, packing, group.role.matrices) for group in self._groups]
        self._optimizer = instantiate(
            config.optimizer,
            torch.optim.Optimizer,
            [
                {"params": list(buffer.tensors.values()), "weight_decay": group.weight_decay}
                for group, buffer in zip(self._groups, self._buffers, strict=True)
            ],
            betas=(config.beta1, config.beta2),
            eps=config.adam_eps,
            fused=True,
        )
        # What GradScaler unscales.
        self.param_groups = [{"params": [buffer.weights for buffer in self._buffers]}]
        self.gradients = [buffer.gradient for buffer in self._buffers]
        self._parameters = [p for buffer in self._buffers for p in buffer.parameters.values()]
        self._places = [place for buffer in self._buffers for place in buffer.views(buffer.gradient)]
        # On a CPU backward adds straight into the buffers. Elsewhere that would launch a kernel a parameter.
        self.in_place = self._parameters[0].is_cpu

    def zero_grad(self) -> None:
        torch._foreach_zero_(self.gradients)
        for parameter, place in zip(self._parameters, self._places, strict=True):
            parameter.grad = place if self.in_place else None

    def gather(self) -> None:
        """Call after backward. Each parameter's gradient is then a view of `gradients`."""
        pairs = zip(self._parameters, self._places, strict=True)
        elsewhere = [(p, place) for p, place in pairs if p.grad is not place]
        if reached := [(place, p.grad) for p, place in elsewhere if p.grad is not None]:
            torch._foreach_copy_([place for place, _ in reached], [gradient for _, gradient in reached])
        for parameter, place in elsewhere:
            parameter.grad = place

    def step(self, lr: float, skip: Tensor | None = None) -> None:
        """While `skip` is true, the weights and the optimiser's state stand still."""
        if skip is not None and skip.is_cuda:
            # The fused kernel reads the flag on the device, so that the step need not wait for it.
            vars(self._optimizer)["found_inf"] = skip.float()
        elif skip is not None and skip:
            return
        for group, settings in zip(self._groups, self._optimizer.param_groups, strict=True):
            settings["lr"] = lr * group.lr_scale
        self._optimizer.step()

    def state(self) -> dict[str, State]:
        """By parameter name. The tensors are views of the live ones."""
        states = self._optimizer.state
        return {name: own for buffer in self._buffers for name, own in buffer.split_state(states).items()}

    def restore(self, saved: Mapping[str, State]) -> None:
        """Takes the state but not the settings, which a branch may have changed."""
        states: dict[int, Any] = dict(
            enumerate(s for buffer in self._buffers for s in buffer.join_state(saved))
        )
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})
