"""From a configuration to its corpus, by way of the cache."""

from normlab.config import Config
from normlab.data import cache
from normlab.data.build import build
from normlab.data.builtin import builtin_source
from normlab.data.corpus import Corpus
from normlab.data.source import Notify
from normlab.data.tokenizer import Recipe


def load_corpus(config: Config, notify: Notify = lambda line: None) -> Corpus:
    """The tokens that this configuration trains on. `notify` gets lines meant for the user."""
    data = config.data
    source = builtin_source()
    recipe = Recipe(config.tokenizer, None)
    folder = cache.entry(source.key, data.column, data.encoding, data.max_tokens, recipe.key)
    cache.ensure(
        folder,
        lambda scratch: build(source, data, recipe, scratch),
        on_wait=lambda: notify(f"Waiting for another job that is tokenising {source.name}."),
    )
    corpus = Corpus.open(folder, source.name)
    for note in corpus.notes:
        notify(note)
    return corpus
