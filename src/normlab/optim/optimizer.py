"""AdamW, with decay on matrices only and a rate of their own for the blocks.

A deep stack has thousands of small parameters, and a call for each costs more than its arithmetic. So those
that are treated alike lie end to end in one tensor, as do their gradients and moments.
"""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from normlab.config import Config
from normlab.model.encoder import Encoder
from normlab.model.groups import decayed

Moments = Mapping[str, Tensor]

# Kernels are fastest on aligned memory, and compiled ones copy what is not.
_ALIGNMENT = 16


class _Bank:
    """Takes over the memory of `parameters`, which become views of `weights`."""

    def __init__(self, parameters: Sequence[nn.Parameter], weight_decay: float, lr_scale: float) -> None:
        self.parameters, self.weight_decay, self.lr_scale = parameters, weight_decay, lr_scale
        self._sizes = [-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in parameters]
        self.weights, self.gradient, self.exp_avg, self.exp_avg_sq = (
            parameters[0].new_zeros(sum(self._sizes)) for _ in range(4)
        )
        self.weights.grad = self.gradient
        self.step = torch.zeros((), device=self.weights.device)
        for parameter, place in zip(parameters, self.views(self.weights), strict=True):
            parameter.data = place.copy_(parameter.detach())

    def views(self, flat: Tensor) -> list[Tensor]:
        parts = zip(self.parameters, flat.split(self._sizes), strict=True)
        return [part[: p.numel()].view(p.shape) for p, part in parts]


class AdamW:
    """Build it once the model is on its device. A parameter that backward misses has a gradient of zero."""

    # With `param_groups`, what GradScaler needs to skip a step without waiting for the device.
    _step_supports_amp_scaling = True

    def __init__(self, model: Encoder, config: Config) -> None:
        self._config, self.lr = config, config.lr
        decays, in_blocks = decayed(model), set(model.blocks.parameters())
        trainable = [p for p in model.parameters() if p.requires_grad]
        kinds = dict.fromkeys(p.dtype for p in trainable)
        self._banks = [
            _Bank(alike, config.weight_decay if decay else 0.0, config.block_lr_scale if block else 1.0)
            for decay, block, dtype in itertools.product((True, False), (True, False), kinds)
            if (
                alike := [
                    p for p in trainable if (p in decays, p in in_blocks, p.dtype) == (decay, block, dtype)
                ]
            )
        ]
        self.param_groups = [{"params": [bank.weights for bank in self._banks]}]
        self.gradients = [bank.gradient for bank in self._banks]
        self._parameters = [p for bank in self._banks for p in bank.parameters]
        self._places = [place for bank in self._banks for place in bank.views(bank.gradient)]
        # On a CPU backward adds straight into the banks. Elsewhere that would launch a kernel a parameter.
        self.in_place = trainable[0].is_cpu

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

    def step(self) -> None:
        config = self._config
        for bank in self._banks:
            # The function, since torch.optim's classes import the compiler, which takes seconds.
            adamw(
                [bank.weights],
                [bank.gradient],
                [bank.exp_avg],
                [bank.exp_avg_sq],
                [],
                [bank.step],
                fused=True,
                found_inf=getattr(self, "found_inf", None),
                amsgrad=False,
                beta1=config.beta1,
                beta2=config.beta2,
                lr=self.lr * bank.lr_scale,
                weight_decay=bank.weight_decay,
                eps=config.adam_eps,
                maximize=False,
            )

    def moments(self) -> dict[nn.Parameter, Moments]:
        """Each parameter's state as torch.optim.AdamW names it. The moments are views of the live ones."""
        return {
            parameter: {"step": bank.step.clone(), "exp_avg": first, "exp_avg_sq": second}
            for bank in self._banks
            for parameter, first, second in zip(
                bank.parameters, bank.views(bank.exp_avg), bank.views(bank.exp_avg_sq), strict=True
            )
        }

    def restore(self, saved: Mapping[nn.Parameter, Moments]) -> None:
        live = self.moments()
        for bank in self._banks:
            for parameter in filter(saved.__contains__, bank.parameters):
                bank.step.copy_(saved[parameter]["step"])
                for key in ("exp_avg", "exp_avg_sq"):
                    live[parameter][key].copy_(saved[parameter][key])
