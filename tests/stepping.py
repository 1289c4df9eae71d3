"""A Stepper on a small model, and the same loss in plain PyTorch."""

import math

import torch
import torch.nn.functional as F

from normlab.data import Batches, load_corpus
from normlab.model import factory
from normlab.trainer.step import Stepper
from normlab.trainer.world import World
from support import QUICK, configure


def set_up(*overrides):
    config = configure(*QUICK, "depth=3", "batch_size=8", *overrides)
    corpus = load_corpus(config)
    layout = factory.build(config, corpus.vocab_size)
    return Stepper(layout, config, World(torch.device("cpu"))), Batches(corpus, config)


def take(stepper, batches, step=1):
    measured = stepper(step, batches.train(step))
    layers = {name: values.numpy() for name, values in measured.layers.items()}
    return {name: value.item() for name, value in measured.metrics.items()}, layers


def plain_loss(model, batch, streams):
    hooks = [block.register_forward_hook(lambda _, __, out: streams.append(out[0])) for block in model.blocks]
    logits = model(
        torch.from_numpy(batch.inputs), None if batch.real is None else torch.from_numpy(batch.real)
    )
    for hook in hooks:
        hook.remove()
    targets = torch.from_numpy(batch.targets)
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten()), logits[targets >= 0].logsumexp(-1)


def length(parameters):
    return math.sqrt(sum(float(p.grad.square().sum()) for p in parameters))
