"""The one place where a run's settings become a model."""

from normlab.config import Config
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.model.layout import Layout
from normlab.runs.handover import for_model


def new_model(config: Config, vocab_size: int) -> Encoder:
    return Encoder(for_model(config), vocab_size)


def build(config: Config, vocab_size: int) -> Layout:
    """A new model on the CPU, as the trainer takes it."""
    return layout_of(new_model(config, vocab_size))
