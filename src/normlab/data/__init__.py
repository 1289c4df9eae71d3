"""Sources -> documents -> tokens -> batches. Imports no torch."""

from normlab.data.batches import Batches
from normlab.data.corpus import Corpus
from normlab.data.load import load_corpus
from normlab.data.objective import IGNORE, Batch

__all__ = ["IGNORE", "Batch", "Batches", "Corpus", "load_corpus"]
