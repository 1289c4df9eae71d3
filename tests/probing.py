"""Small models with their batches, for the tests of the probes."""

from functools import cache

import torch
import torch.nn.functional as F

from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.probe.batch import DeviceBatch
from normlab.probe.recorder import Recorder
from normlab.probe.sink import Sink
from support import ROOT, configure

VOCABULARY = 23
SMALL = ["depth=3", "width=16", "seq_len=8", "batch_size=12", "steps=40"]
_configure = cache(configure)


def options(group):
    return sorted(path.stem for path in (ROOT / "configs" / group).glob("*.yaml"))


METHODS = [
    f"{group}={name}" for group in ("placement", "norm", "shortcut", "attention") for name in options(group)
]


def small_model(*overrides):
    given = {override.partition("=")[0] for override in overrides}
    config = _configure(*(item for item in SMALL if item.partition("=")[0] not in given), *overrides)
    return Encoder(config, VOCABULARY), config


def random_batch(config, seed=0, padded=False):
    generator = torch.Generator().manual_seed(seed)
    shape = (config.batch_size, config.seq_len)
    tokens = torch.randint(VOCABULARY, shape, generator=generator)
    scored, real = torch.rand(shape, generator=generator) < 0.5, None
    if padded:
        lengths = torch.randint(2, config.seq_len, (config.batch_size, 1), generator=generator)
        lengths[1] = 0
        real = torch.arange(config.seq_len) < lengths
        scored &= real
    picked = scored.flatten().nonzero().flatten()
    return DeviceBatch(tokens, real, picked, torch.randint(VOCABULARY, picked.shape, generator=generator))


def loss_of(model, batch, watch=None):
    return F.cross_entropy(model(batch.tokens, batch.real, batch.picked, watch), batch.targets)


def details_of(model, batch, update=lambda: None):
    """Of one step on this batch, with Adam's eps at 1e-8."""
    recorder = Recorder(layout_of(model), Sink())
    loss_of(model, batch).backward()
    measured = recorder.after_backward({}, True, eps=dict.fromkeys(model.parameters(), 1e-8))
    inside = recorder.extra_pass(batch, model.config.batch_size)
    update()
    recorder.after_update(measured)
    assert not recorder.sink.notes.texts
    return measured.details | inside
