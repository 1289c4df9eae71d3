"""Sort parameters by what they are, never by their names, so that a user's method is treated like ours."""

from torch import nn

from normlab.model.block import Block
from normlab.model.encoder import Encoder
from normlab.model.norms.base import Norm


def _in_norms(module: nn.Module) -> set[nn.Parameter]:
    return {p for norm in module.modules() if isinstance(norm, Norm) for p in norm.parameters()}


def probe_groups(model: Encoder) -> tuple[list[list[list[nn.Parameter]]], list[nn.Parameter]]:
    """For each layer its attention, FFN and norm parameters; then those outside the blocks.

    Each trainable parameter appears once: a shared one counts where it is first met.
    """
    seen: set[nn.Parameter] = set()

    def claim(module: nn.Module, without: set[nn.Parameter]) -> list[nn.Parameter]:
        new = [p for p in module.parameters() if p.requires_grad and p not in seen and p not in without]
        seen.update(new)
        return new

    layers = []
    for block in model.blocks:
        assert isinstance(block, Block)
        norms = _in_norms(block)
        layers.append([claim(block.attn, norms), claim(block.ffn, norms), claim(block, set())])
    return layers, claim(model, set())


def decayed(model: Encoder) -> set[nn.Parameter]:
    """Matrices decay; vectors, norms and what a method exempts do not."""
    exempt = _in_norms(model)
    for module in model.modules():
        exempt.update(getattr(module, name) for name in getattr(module, "no_decay", ()))
    if not model.placement.decay_embeddings:
        exempt.update(model.embedding.parameters(), () if model.positions is None else [model.positions])
    return {p for p in model.parameters() if p.ndim >= 2 and p not in exempt}
