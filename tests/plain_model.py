"""A causal Transformer that knows nothing of normlab, and a factory that hands it to the trainer."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import nn

from normlab.model import factory
from normlab.model.foreign.discovery import discover_layout
from normlab.model.layout import Matrix
from normlab.model.roles import assign_roles


class SelfAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)

    def forward(self, x):
        return self.c_proj(F.scaled_dot_product_attention(*self.c_attn(x).chunk(3, -1), is_causal=True))


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.attn, self.second = nn.LayerNorm(width), SelfAttention(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x):
        x = x + self.attn(self.first(x))
        return x + self.mlp(self.second(x))


class Plain(nn.Sequential):
    def __init__(self, config, vocab_size):
        with torch.random.fork_rng():
            torch.manual_seed(config.seed)
            layers = [Layer(config.width) for _ in range(config.depth)]
            head = nn.Linear(config.width, vocab_size)
            super().__init__(
                nn.Embedding(vocab_size, config.width), *layers, nn.LayerNorm(config.width), head
            )


def layout_of(model):
    embedding, *layers, _, head = model
    layout = discover_layout(model, layers)
    norms = [p for part in model.modules() if isinstance(part, nn.LayerNorm) for p in part.parameters()]
    return replace(
        layout,
        roles=assign_roles(model, layout.blocks, [embedding.weight], head, norms=norms),
        outer_matrices=[Matrix("embedding", embedding.weight), Matrix("head", head.weight)],
        head=head,
    )


def install(assign=setattr):
    assign(factory, "new_model", Plain)
    assign(factory, "layout_of", layout_of)
