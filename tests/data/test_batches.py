import numpy as np

from normlab.data import IGNORE, Batches, load_corpus
from support import configure


def batches(*overrides):
    config = configure(*overrides)
    return Batches(load_corpus(config), config)


def test_causal_targets_are_the_next_inputs():
    batch = batches("objective=clm").train(1)
    assert np.array_equal(batch.inputs[:, 1:], batch.targets[:, :-1])
    assert batch.real is None and (batch.targets != IGNORE).all()
