"""A model to try a method on, a batch for it, and the comparison of two outcomes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from normlab.config import Config
from normlab.model.encoder import Encoder
from normlab.trainer.limits import check_room

VOCAB, LENGTH = 23, 12
Tensors = dict[str, Tensor]
_TOLERANCE = 1e-3
# A gradient that is zero in theory, such as a key bias's, is rounding noise beside the others.
_NOISE = 1e-5


class Failed(Exception):
    """The method breaks a rule. The message says how, and what to do."""


class NotApplicable(Exception):
    """The check has no meaning for this method."""


def build(config: Config, **changes: Any) -> Encoder:
    """A model as if in mid-training: at gains of 1 and gates of 0, many faults do not show."""
    changes = {"recompute": False, "seq_len": max(config.seq_len, LENGTH), **changes}
    config = config.model_copy(update=changes)
    # A check compares two models, each with its gradients.
    check_room(config, VOCAB, "check", copies=4)
    model = Encoder(config, VOCAB)
    disturb(model)
    model.project()
    model.set_progress(config.steps // 3)
    return model


@torch.no_grad()
def disturb(module: nn.Module) -> None:
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        if parameter.requires_grad:
            size = 0.1 if parameter.ndim < 2 else 0.01
            parameter.add_(size * torch.randn(parameter.shape, generator=generator))


def batch(seed: int = 0) -> tuple[Tensor, Tensor]:
    """Tokens and their padding: rows of different lengths, none of them full."""
    tokens = torch.randint(VOCAB, (4, LENGTH), generator=torch.Generator().manual_seed(seed))
    return tokens, torch.arange(LENGTH) < torch.tensor([[9], [5], [8], [3]])


def logits_of(model: Encoder, tokens: Tensor, real: Tensor | None) -> Tensor:
    torch.manual_seed(0)
    logits: Tensor = model(tokens, real)
    return logits


def loss_of(logits: Tensor, tokens: Tensor, real: Tensor | None) -> Tensor:
    losses = nn.functional.cross_entropy(logits.float().mT, (tokens + 1) % VOCAB, reduction="none")
    return (losses if real is None else losses[real]).sum() / tokens.new_tensor(LENGTH)


def observe(model: Encoder, tokens: Tensor, real: Tensor | None, dtype: torch.dtype | None = None) -> Tensors:
    """All that one forward and backward pass leaves behind."""
    model.zero_grad()
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        logits = logits_of(model, tokens, real)
    (loss_of(logits, tokens, real) + model.auxiliary_loss).backward()
    return {"the logits": (logits if real is None else logits[real]).detach(), **state_of(model)}


def state_of(model: nn.Module) -> Tensors:
    gradients = {f"the gradient of {n}": p.grad for n, p in model.named_parameters() if p.grad is not None}
    return gradients | {f"the buffer {name}": value.clone() for name, value in model.named_buffers()}


def is_random(model: Encoder) -> bool:
    """Whether training draws random numbers, as dropout does."""
    with torch.no_grad():
        logits_of(model, *batch())
    after = torch.get_rng_state()
    return not torch.equal(after, torch.manual_seed(0).get_state())


def require_same(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], complaint: str) -> None:
    """`complaint` has a {} for the name of the first tensor that differs."""
    gradients = [float(value.norm()) for name, value in expected.items() if name.startswith("the gradient")]
    for name, value in expected.items():
        noise = _NOISE * (max(gradients) if name.startswith("the gradient") else 1)
        allowed = _TOLERANCE * value.double().norm() + noise
        if name not in actual or not (actual[name].double() - value.double()).norm() <= allowed:
            raise Failed(complaint.format(name))


def require_finite(tensors: Mapping[str, Tensor], complaint: str) -> None:
    for name, value in tensors.items():
        if not value.isfinite().all():
            raise Failed(complaint.format(name))
