"""Loops and streams that once gave a wrong number, each against a plain computation."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import normlab
from own_loops import Stock, batch, copying_loss


def outputs_of(blocks):
    """Fills with each block's output, call by call."""
    seen = []
    for block in blocks:
        block.register_forward_hook(lambda _, __, output: seen.append(output))
    return seen


def reaching(model, step):
    twin = copy.deepcopy(model).requires_grad_()
    outputs = outputs_of(twin.encoder.layers)
    return [gradient.norm().item() for gradient in torch.autograd.grad(copying_loss(twin, step), outputs)]


def test_the_largest_activation_may_lie_in_any_row_of_any_micro_batch(tmp_path):
    torch.manual_seed(0)
    model, micro_batches = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(2, 8, 3, 4)
    micro_batches[1, 7, 2] *= 1e4
    with normlab.Probe(model, tmp_path) as probe:
        for x in micro_batches:
            model(x).sum().backward()
        probe.step(1.0)
    expected = [part(micro_batches).abs().max().item() for part in (model[0], model)]
    assert normlab.Run(probe.path).layers.stream_max_abs.tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("asked", [slice(None), slice(1), slice(2, 3)])
def test_gradients_that_the_loop_asks_of_the_blocks_outputs_are_not_added(asked, tmp_path):
    expected, outputs = reaching(model := Stock(), 0), outputs_of(model.encoder.layers)
    with normlab.Probe(model, tmp_path) as probe:
        loss = copying_loss(model, 0)
        torch.autograd.grad(loss, outputs[asked], retain_graph=True)
        loss.backward()
        probe.step(loss)
    assert normlab.Run(probe.path).layers.stream_grad_norm.tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("cleared", ["before forward", "before backward", "in place", "frozen"])
def test_another_networks_pass_through_a_model_with_a_head_does_not_count(cleared, tmp_path):
    expected = reaching(critic := Stock(), 0)
    with normlab.Probe(critic, tmp_path) as probe:
        critic.requires_grad_(cleared != "frozen")
        critic.head(critic.encoder(torch.ones(4, 8, 16, requires_grad=True))).square().sum().backward()
        critic.requires_grad_()
        if cleared in ("before forward", "in place"):
            critic.zero_grad(set_to_none=cleared != "in place")
        loss = copying_loss(critic, 0)
        if cleared == "before backward":
            critic.zero_grad()
        loss.backward()
        probe.step(loss)
    assert normlab.Run(probe.path).layers.stream_grad_norm.tolist() == pytest.approx(expected, rel=1e-5)


def test_gradients_that_are_scaled_between_micro_batches_have_not_been_cleared(tmp_path):
    model = Stock()
    expected = torch.tensor([reaching(model, step) for step in (0, 1)]).norm(dim=0).tolist()
    with normlab.Probe(model, tmp_path) as probe:
        copying_loss(model, 0).backward()
        torch._foreach_mul_([p.grad for p in model.parameters()], 1.0)
        next(model.encoder.parameters()).grad.zero_()
        copying_loss(model, 1).backward()
        probe.step(1.0)
    assert normlab.Run(probe.path).layers.stream_grad_norm.tolist() == pytest.approx(expected, rel=1e-5)


class TokensFirst(nn.Module):
    """A block on [tokens, batch, features] that says so nowhere."""

    def __init__(self, mixing):
        super().__init__()
        self.linear, self.mixing = nn.Linear(4, 4), mixing

    def forward(self, x, attention_mask=None):
        q = self.linear(x).permute(1, 0, 2)[:, None]
        if self.mixing == "fused":
            q = F.scaled_dot_product_attention(q, q, q)
        elif self.mixing == "by hand":
            q = (q @ q.mT).softmax(-1) @ q
        return x + q[:, 0].transpose(0, 1)


@pytest.mark.parametrize(
    ("mixing", "rows", "masked"),
    [
        ("fused", 4, False),
        ("by hand", 4, False),
        ("none", 4, True),
        ("fused", 8, False),
        ("by hand", 8, False),
    ],
)
def test_token_similarity_runs_along_the_tokens_or_is_left_out(mixing, rows, masked, tmp_path):
    torch.manual_seed(0)
    blocks, x = nn.ModuleList(TokensFirst(mixing) for _ in range(2)), torch.randn(8, rows, 4)
    real, outputs = batch(0)[1] if masked else torch.ones(rows, 8, dtype=torch.bool), outputs_of(blocks)
    with normlab.Probe(blocks, tmp_path) as probe:
        for block in blocks:
            x = block(x, real if masked else None)
        x.sum().backward()
        probe.step(1.0)
    run = normlab.Run(probe.path)
    sizes = [y[real.T].square().mean().sqrt().item() for y in outputs]
    assert run.layers.stream_rms.tolist() == pytest.approx(sizes, rel=1e-5)
    if (mixing, rows) == ("by hand", 8):
        assert "token_similarity" not in run.layers and "as many rows as tokens" in run.summary["notes"][0]
        return
    sequences = [[y[real[row], row] for row in range(rows // 4)] for y in outputs]
    expected = [sum(s.mean(0).square().sum() / s.square().sum(1).mean() for s in one) for one in sequences]
    assert run.layers.token_similarity.tolist() == pytest.approx(
        [total.item() / (rows // 4) for total in expected], rel=1e-5
    )
