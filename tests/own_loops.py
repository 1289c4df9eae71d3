"""A user's own model and loop, for the tests of normlab.Probe."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import nn

import normlab
from normlab.runs import Run


class Stock(nn.Module):
    """PyTorch's own encoder between an embedding and a head."""

    call_block = None

    def __init__(self, depth=3, dropout=0.0, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(23, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=batch_first)
        self.head = nn.Linear(16, 23)
        self.rows = nn.Identity() if batch_first else lambda x: x.transpose(0, 1)

    def forward(self, tokens, attention_mask=None):
        x = self.rows(self.embedding(tokens))
        padding = None if attention_mask is None else attention_mask == 0
        if self.call_block is None:
            return self.head(self.rows(self.encoder(x, src_key_padding_mask=padding)))
        for block in self.encoder.layers:
            x = self.call_block(block, x, None, padding)
        return self.head(x)


def hooks(model):
    return [hook for part in model.modules() for hook in (*part._forward_hooks, *part._forward_pre_hooks)]


def batch(step):
    """Four rows of eight tokens; all but the last end in padding."""
    tokens = torch.randint(23, (4, 8), generator=torch.Generator().manual_seed(step))
    return tokens, torch.arange(8) < torch.tensor([[6], [3], [7], [8]])


def copying_loss(model, step):
    tokens, _ = batch(step)
    return F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


def train(model, out, steps, loss_of=copying_loss, scaler=None, unscale_first=False, lr=1e-2, **options):
    """Without `out`, the same loop with no probe."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    with (
        normlab.Probe(model, out, optimizer=optimizer, scaler=scaler, **options)
        if out
        else nullcontext() as probe
    ):
        for step in range(steps):
            loss = loss_of(model, step)
            scaler.scale(loss).backward()
            if unscale_first:
                scaler.unscale_(optimizer)
            if probe:
                probe.step(loss)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    return Run(probe.path) if probe else None
