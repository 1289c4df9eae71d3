"""Made-up documents, and shortcuts from files to corpora."""

import random

import numpy as np

from normlab.data import Batches, load_corpus
from support import configure

WORDS = ["the", "a", "deep", "layer", "norm", "keeps", "its", "gradient", "when", "signal", "flows", "down"]


def sentences(count=120, seed=0):
    """Distinct lines of prose."""
    draw = random.Random(seed)
    return [f"{' '.join(draw.choices(WORDS, k=draw.randint(4, 14)))} {seed}-{n}" for n in range(count)]


def write(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(documents) + "\n", encoding="utf-8")
    return path


def corpus_of(path, *overrides, notify=lambda line: None):
    return load_corpus(configure(f"data.path={path}", *overrides), notify)


def batches_of(*overrides):
    config = configure(*overrides)
    return Batches(load_corpus(config), config)


def documents_of(split):
    """The documents of a split of byte tokens."""
    return [bytes(part[:-1].astype(np.uint8)).decode() for part in np.split(split.tokens, split.ends[:-1])]


def all_documents(corpus):
    return sorted(documents_of(corpus.train) + documents_of(corpus.validation))
