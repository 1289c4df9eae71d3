"""Level gradients, and norms on the stream whose updates swamp what the branches learn."""

import copy

import numpy as np
import pytest
import torch

from histories import curve, level, write_run
from normlab.data import Batches, load_corpus
from normlab.judge import explain
from normlab.model import factory
from normlab.trainer.step import Stepper
from normlab.trainer.world import World
from support import QUICK, configure

DEPTH = 200
CONFIG = {
    "recipe": "classic",
    "placement": "deep",
    "depth": DEPTH,
    "width": 32,
    "steps": 300,
    "lr": 5e-3,
    "block_lr_scale": 0.075,
}


def explained(path, end=3.3, norm_update=4e-4, update_ratio=0.01):
    sizes = {"stream_norm_update": norm_update, "update_ratio": update_ratio, "stream_rms": 1.0}
    sizes |= {"attn_branch_ratio": 0.002, "ffn_branch_ratio": 0.002}
    layers = {name: np.full((300, DEPTH), size) for name, size in sizes.items()} | {
        "grad_norm": level(depth=DEPTH)
    }
    every = {name: 10 for name in sizes if name != "stream_rms"}
    overrides = ["recipe=classic", "placement=deep", "depth=200", "block_lr_scale=0.075"]
    return explain(
        write_run(path, curve(end), config=CONFIG, layers=layers, every=every, overrides=overrides)
    )


def test_it_is_named_with_its_numbers_and_a_remedy_that_composes(tmp_path):
    explanation = explained(tmp_path)
    [event] = explanation.events
    assert (event.kind, event.step) == ("norm_updates", 20)
    assert all(words in event.text for words in ("by 0.08 of its size", "8.0e-03", "gradients look healthy"))
    assert explanation.suggestions[0].overrides == ["lr=0.01", "block_lr_scale=0.24", "norm_lr_scale=0.04"]
    assert configure(*explanation.suggestions[0].command.split()[2:]).norm_lr_scale == 0.04


@pytest.mark.parametrize("change", [{"end": 2.5}, {"norm_update": 1e-4}, {"update_ratio": 0.08}])
def test_not_in_a_run_that_learned_or_whose_norms_move_little(change, tmp_path):
    assert explained(tmp_path, **change).events == []


def test_the_column_is_the_real_change_of_the_norms_on_the_stream():
    config = configure(*QUICK, "placement=keel", "norm=layernorm", "warmup=0")
    corpus = load_corpus(config)
    stepper = Stepper(factory.build(config, corpus.vocab_size), config, World(torch.device("cpu")))
    before = copy.deepcopy(stepper.model.state_dict())
    recorded = stepper(1, Batches(corpus, config).train(1)).details["stream_norm_update"]
    changes = {
        name: (now.double() - before[name]).square().mean().sqrt()
        for name, now in stepper.model.state_dict().items()
    }
    closing = [["blocks.0.ffn_link.norm"], ["blocks.1.attn_link.norm", "blocks.1.ffn_link.norm"]]
    expected = [
        sum(changes[f"{norm}.{part}"] for norm in layer for part in ("weight", "bias")) for layer in closing
    ]
    np.testing.assert_allclose(recorded, expected, rtol=1e-5)
