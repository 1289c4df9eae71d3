"""The FLOPs of training on one token."""

from torch import nn

from normlab.config import Config
from normlab.model.attentions.base import Attention
from normlab.model.encoder import Encoder
from normlab.model.ffn import FeedForward
from normlab.model.moe import MixtureOfExperts
from normlab.model.placements.base import Connection
from normlab.model.site import load_class


def flops_per_token(model: nn.Module, config: Config) -> float | None:
    """The matrix products of forward and backward (Chowdhery et al. 2022, arXiv:2204.02311, appendix B).

    None for a model or a branch that may use its matrices in any way.
    """
    if (
        not isinstance(model, Encoder)
        or load_class(config.attention, Attention).forward is not Attention.forward
        or load_class(config.ffn, FeedForward).forward not in (FeedForward.forward, MixtureOfExperts.forward)
    ):
        return None
    weights = sum(p.numel() for p in model.blocks.parameters() if p.ndim > 1)
    weights += sum(part.extra_products for part in model.modules() if isinstance(part, Connection))
    held, used = config.ffn_copies
    mixtures = (part for part in model.modules() if isinstance(part, MixtureOfExperts))
    idle = sum(part.up.weight.numel() + part.down.weight.numel() for part in mixtures) * (held - used) / held
    head = model.head.weight.numel() * (config.mask_rate if config.masks else 1)
    return 6 * (weights - idle + head + 2 * config.depth * config.seq_len * config.width)
