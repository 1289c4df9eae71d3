"""Nothing reaches a token that should not: not padding, not the future, not another sequence."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from normlab.config import Config, rules
from normlab.conformance.trial import (
    VOCAB,
    Failed,
    NotApplicable,
    batch,
    build,
    is_random,
    logits_of,
    loss_of,
    observe,
    require_same,
    state_of,
)

_RANKS_WAIT_S = 60


def padding(config: Config) -> None:
    """Padding has no effect on real tokens, gradients or buffers."""
    tokens, real = batch()
    advice = " A statistic over several tokens must leave out those where self.batch.real is false."
    other = tokens.where(real, (tokens + 1) % VOCAB)
    plain = observe(build(config), tokens, real)
    require_same(
        observe(build(config), other, real), plain, "The tokens under the padding change {}." + advice
    )

    # Dropout draws other masks for another shape, so shapes are then compared in evaluation mode.
    training = not is_random(build(config))
    real[-1] = False
    longest = int(real.sum(1).max())
    tight = observe(build(config).train(training), tokens[:-1, :longest], real[:-1, :longest])
    loose = observe(build(config).train(training), tokens, real)
    require_same(
        loose, tight, "Adding more padding, and a sequence that is all padding, changes {}." + advice
    )


def causal(config: Config) -> None:
    """Under objective=clm, later tokens do not change earlier predictions."""
    for conflict in rules.conflicts(config.model_copy(update={"objective": "clm"})):
        raise NotApplicable(conflict)
    tokens, real = batch()
    other = tokens.clone()
    other[:, 3:] = (other[:, 3:] + 1) % VOCAB
    for mask in (None, real):
        first, second = (logits_of(build(config, objective="clm"), t, mask)[:, :3] for t in (tokens, other))
        require_same(
            {"the logits": first},
            {"the logits": second},
            "Later tokens change {} of earlier ones. If the method must pool over tokens, "
            "add `batch_statistics: true` under `about` in its YAML, and objective=clm is refused.",
        )


def sequences(config: Config) -> None:
    """Sequences do not affect each other or, if they do, two ranks give the same result as one."""
    if any(method.about.batch_statistics for method in config.methods):
        _two_ranks(config)
        return
    tokens, real = batch()
    other = torch.cat([tokens[:1], (tokens[1:] + 1) % VOCAB])
    first, second = (logits_of(build(config), t, real)[0] for t in (tokens, other))
    require_same(
        {"the logits": first},
        {"the logits": second},
        "Other sequences in the batch change {} of this one. If that is intended, add "
        "`batch_statistics: true` under `about` in its YAML.",
    )


def _two_ranks(config: Config) -> None:
    """Two threads stand in for two processes."""
    if is_random(build(config)):
        raise NotApplicable("Each rank draws its own random numbers, so two cannot be compared with one.")
    tokens, real = batch()
    models, halves = [build(config), build(config)], [slice(0, 2), slice(2, 4)]
    barrier, offered = threading.Barrier(2, timeout=_RANKS_WAIT_S), [torch.zeros(()), torch.zeros(())]

    def sum_over_ranks(rank: int, value: Tensor) -> Tensor:
        offered[rank] = value
        barrier.wait()
        total = offered[0] + offered[1]
        barrier.wait()
        return total

    def forward(rank: int) -> Tensor:
        models[rank].batch.sum_over_ranks = partial(sum_over_ranks, rank)
        logits: Tensor = models[rank](tokens[halves[rank]], real[halves[rank]])
        return logits

    try:
        with ThreadPoolExecutor(2) as pool:
            logits = torch.cat(list(pool.map(forward, range(2))))
    except threading.BrokenBarrierError:
        raise Failed("The ranks do not call self.batch.sum_over_ranks equally often.") from None
    auxiliary = sum(one.auxiliary_loss * real[half].sum() for one, half in zip(models, halves, strict=True))
    (loss_of(logits, tokens, real) + auxiliary / real.sum()).backward()
    for first, second in zip(models[0].parameters(), models[1].parameters(), strict=True):
        if first.grad is not None and second.grad is not None:
            first.grad += second.grad
    require_same(
        {"the logits": logits[real], **state_of(models[0])},
        observe(build(config), tokens, real),
        "Splitting the batch over two ranks changes {}. "
        "Pass sums and counts through self.batch.sum_over_ranks when it is not None.",
    )
