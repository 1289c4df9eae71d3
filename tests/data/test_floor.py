from collections import Counter, defaultdict
from math import log

import numpy as np
import pytest

from normlab.data import IGNORE, Batches, corpus, counts, load_corpus
from normlab.data.corpus import Vocabulary
from normlab.data.floor import CausalFloor, MaskedFloor
from support import configure
from texts import batches_of, write

RULES = ["masking=mask", "masking=bert", "objective=clm"]


def pairs(batches):
    inputs, targets = (np.concatenate([getattr(b, name) for b in batches]) for name in ("inputs", "targets"))
    return inputs[targets != IGNORE], targets[targets != IGNORE]


def table_loss(batches, size, steps, prior):
    """A model without context that knows no formula: it tallies what the training batches show."""
    seen = list(zip(*(part.tolist() for part in pairs(list(map(batches.train, steps)))), strict=True))
    overall, table = Counter(target for _, target in seen), defaultdict(Counter)
    for shown, target in seen:
        table[shown][target] += 1
    totals = Counter({shown: row.total() for shown, row in table.items()})
    losses = []
    for shown, target in zip(*(part.tolist() for part in pairs(batches.validation())), strict=True):
        unigram = (overall[target] + 0.5) / (len(seen) + 0.5 * size)
        losses.append(-log((table[shown][target] + prior * unigram) / (totals[shown] + prior)))
    return np.mean(losses)


@pytest.mark.parametrize("packed", ["true", "false"])
@pytest.mark.parametrize("rule", RULES)
def test_a_tally_of_the_batches_reaches_the_floor_but_does_not_beat_it(rule, packed):
    batches = batches_of(rule, "tokenizer=char", f"data.packed={packed}", "batch_size=1024")
    reached = table_loss(batches, 110, range(1, 9 if rule == "objective=clm" else 31), prior=5)
    assert -0.01 < reached - batches.floor_loss < 0.06


@pytest.mark.parametrize("rule", RULES)
def test_no_smoothing_of_a_tally_beats_the_floor_of_a_large_vocabulary(rule):
    batches = batches_of(rule, "tokenizer=bpe", "tokenizer.vocab_size=3000", "batch_size=1024")
    best = min(table_loss(batches, 3000, range(1, 4), prior) for prior in (10, 100))
    assert batches.floor_loss < best + 0.01
    # Scored with its own answer in the counts, the training floor would lie over a nat lower under clm.
    assert batches.floor(batches.train(1)) == pytest.approx(batches.floor_loss, abs=0.35)


@pytest.mark.parametrize("rule", RULES)
def test_the_floor_of_uniform_letters_equals_its_closed_form(tmp_path, rule):
    random = np.random.default_rng(0)
    path = write(tmp_path / "noise.txt", ["".join(random.choice(list("abcd"), 4000)) for _ in range(100)])
    expected = log(4)
    if rule == "masking=bert":
        # A shown letter was kept, or drawn from the 257 ids that can be predicted.
        kept, replaced = 0.1, 0.1 / 257
        seen = kept + 4 * replaced
        visible = -(kept + replaced) * log((kept + replaced) / seen) - 3 * replaced * log(replaced / seen)
        expected = (0.8 + 253 * replaced) * log(4) + visible
    floor = batches_of(f"data.path={path}", rule, "eval.tokens=40000").floor_loss
    assert floor == pytest.approx(expected, abs=0.015)


def test_floor_loss_is_the_mean_over_all_validation_targets():
    batches = batches_of("masking=bert")
    sizes = [np.count_nonzero(batch.targets != IGNORE) for batch in batches.validation()]
    assert np.average(list(map(batches.floor, batches.validation())), weights=sizes) == pytest.approx(
        batches.floor_loss
    )


@pytest.mark.parametrize("seed", range(5))
def test_floors_are_distributions_also_after_unseen_tokens(seed):
    vocabulary, every = Vocabulary(29), np.arange(30)
    tokens = np.random.default_rng(seed).zipf(1.6, 200) % 20

    def fit(kind, codes):
        return kind(
            *(part.astype(t) for part, t in zip(np.unique(codes, return_counts=True), "qd", strict=True)),
            vocabulary,
        )

    causal, masked = fit(CausalFloor, tokens[:-1] * 30 + tokens[1:]), fit(MaskedFloor, tokens)
    for floor, inputs in ((causal, every), (masked, [*every, vocabulary.mask])):
        for shown in inputs:
            probabilities = floor(np.full(30, shown), every, np.zeros(30, int))
            assert probabilities.min() > 0
            assert probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize("packed", ["true", "false"])
@pytest.mark.parametrize("objective", ["mlm", "clm"])
def test_sparse_counts_in_small_chunks_equal_dense_ones(objective, packed, monkeypatch, tmp_path):
    config = configure(f"objective={objective}", f"data.packed={packed}")
    dense = Batches(load_corpus(config), config).floor_loss
    monkeypatch.setenv("NORMLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(counts, "_DENSE_CODES", 0)
    monkeypatch.setattr(corpus, "CHUNK", 5001)
    assert Batches(load_corpus(config), config).floor_loss == pytest.approx(dense, abs=1e-9)
