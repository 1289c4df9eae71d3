"""AdamW, with decay on matrices only and a rate of their own for the blocks."""

import itertools

import torch

from normlab.config import Config
from normlab.model.encoder import Encoder
from normlab.model.groups import decayed


def make_optimizer(model: Encoder, config: Config) -> torch.optim.AdamW:
    decays, in_blocks = decayed(model), set(model.blocks.parameters())
    trainable = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {
            "params": [p for p in trainable if (p in decays, p in in_blocks) == (decay, block)],
            "weight_decay": config.weight_decay if decay else 0.0,
            "lr_scale": config.block_lr_scale if block else 1.0,
        }
        for decay, block in itertools.product((True, False), repeat=2)
    ]
    optimizer = torch.optim.AdamW(
        [group for group in groups if group["params"]],
        betas=(config.beta1, config.beta2),
        eps=config.adam_eps,
        fused=True,
    )
    set_rate(optimizer, config.lr)
    return optimizer


def set_rate(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = lr * group["lr_scale"]
