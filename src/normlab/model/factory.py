"""The one place where a run's settings become a model."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from normlab.config import Config
from normlab.config.schema import HF_MODEL
from normlab.data.corpus import Vocabulary
from normlab.model.declared import layout_of
from normlab.model.encoder import Encoder
from normlab.model.foreign import hugging_face, own
from normlab.model.foreign.trainable import recompute_blocks, trainable_layout
from normlab.model.layout import Layout
from normlab.runs.folder import MODEL_CONFIG
from normlab.runs.handover import for_model


def new_model(config: Config, vocab_size: int, with_weights: bool = True) -> nn.Module:
    """Without `with_weights`, a pretrained model has only its shape."""
    if not config.is_foreign:
        return Encoder(for_model(config), vocab_size)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        if config.model.target == HF_MODEL:
            return hugging_face.language_model(config, vocab_size, with_weights)
        return own.own_model(config, vocab_size)


def model_of_run(config: Config, vocab_size: int, folder: Path) -> nn.Module:
    """Ready for the weights of a checkpoint. A family that transformers knows needs only the run's folder."""
    if config.model.target == HF_MODEL and not config.model.params["trust_remote_code"]:
        return hugging_face.from_saved(folder / MODEL_CONFIG, config)
    return new_model(config, vocab_size, with_weights=False)


def build(config: Config, vocab_size: int) -> Layout:
    """A new model on the CPU, as the trainer takes it."""
    model, vocabulary = new_model(config, vocab_size), Vocabulary.of_size(vocab_size)
    if not config.is_foreign:
        assert isinstance(model, Encoder)
        return layout_of(model)
    targets = vocabulary.text_tokens if config.is_pretrained else vocabulary.targets
    if config.model.target == HF_MODEL:
        caller = hugging_face.Caller(model, config.seq_len)
        layout = trainable_layout(model, caller, config, targets)
        notes = [*layout.notes, *caller.notes]
        layout = replace(layout, auxiliary_loss=lambda: caller.auxiliary_loss, notes=notes)
    else:
        layout = trainable_layout(model, own.call_of(model, config), config, targets)
        layout = replace(layout, auxiliary_loss=lambda: getattr(model, "auxiliary_loss", 0.0))
    if config.recompute:
        recompute_blocks(layout)
    return layout
