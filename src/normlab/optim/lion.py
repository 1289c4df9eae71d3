"""Lion: the sign of an interpolated momentum. Chen et al. 2023, arXiv:2302.06675."""

from typing import Any

import torch


class Lion(torch.optim.Optimizer):
    def __init__(self, params: Any, lr: float, beta1: float, beta2: float, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "betas": (beta1, beta2), "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            lr, (beta1, beta2) = group["lr"], group["betas"]
            for weights in group["params"]:
                state = self.state[weights]
                if not state:
                    state["exp_avg"] = torch.zeros_like(weights)
                direction = state["exp_avg"].lerp(weights.grad, 1 - beta1).sign_()
                weights.mul_(1 - lr * group["weight_decay"]).sub_(direction, alpha=lr)
                state["exp_avg"].lerp_(weights.grad, 1 - beta2)
