"""The run's torch.optim optimiser, over the groups that the parameters' roles give."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from normlab.config import Config
from normlab.model.layout import Layout
from normlab.optim.buffers import State
from normlab.optim.groups import groups
from normlab.optim.part import Part
from normlab.optim.schedule_check import check_schedule
from normlab.optim.shards import Shards


class Optimizer:
    """Build it once the model is on its device. A parameter that backward misses has a gradient of zero."""

    def __init__(self, layout: Layout, config: Config, shards: Shards | None = None) -> None:
        check_schedule(config)
        self._config, every = config, groups(layout, config, config.optimizer.about.optimizer)
        own, rest = (
            [group for group in every if group.is_adamw_fallback is which] for which in (False, True)
        )
        self._chosen = Part(own, config, shards or {})
        self._parts = [self._chosen, Part(rest, config, shards or {})] if rest else [self._chosen]
        self._buffers = [buffer for part in self._parts for buffer in part.buffers]
        self._decaying = [
            weights.detach()
            for part in self._parts
            for group, buffer in zip(part.groups, part.buffers, strict=True)
            if group.role.decays and group.scaling.lr and config.independent_decay
            for weights in buffer.tensors.values()
        ]
        matrices = next(group for group in every if group.role.matrices)
        self.matrix_eps = config.adam_eps * matrices.scaling.eps if self._chosen.is_adam else None
        """Adam's eps for the blocks' matrices; None if Adam does not train them."""
        # What GradScaler unscales.
        self.param_groups = [
            {"params": [tensor for buffer in self._buffers for tensor in buffer.tensors.values()]}
        ]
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
        if skip is not None and skip.is_cuda and self._chosen.is_fused and not self._decaying:
            # The fused kernel reads the flag on the device, so that the step need not wait for it.
            for part in self._parts:
                vars(part.optimizer)["found_inf"] = skip.float()
        elif skip is not None and skip:
            return
        if self._decaying:
            # Wortsman et al. 2023, arXiv:2309.14322: it follows the schedule, whatever the peak rate.
            torch._foreach_mul_(self._decaying, 1 - self._config.weight_decay * lr / self._config.lr)
        for part in self._parts:
            part.step(lr)

    @property
    def has_modes(self) -> bool:
        return self._chosen.modes is not None

    def evaluating(self) -> AbstractContextManager[None]:
        """Inside, the model has the weights that are evaluated and kept, such as a schedule-free average."""
        return self._chosen.evaluating()

    def state(self) -> dict[str, State]:
        """By parameter name. The tensors are views of the live ones."""
        return {name: own for part in self._parts for name, own in part.state().items()}

    def restore(self, saved: Mapping[str, State]) -> None:
        """Call it after the model's weights are loaded. The settings stay, as a branch may have changed them."""
        for part in self._parts:
            part.restore(saved)
