"""From a configuration to its corpus, by way of the cache."""

from normlab.config import Config
from normlab.config.data import DataConfig
from normlab.data import cache
from normlab.data.build import build
from normlab.data.builtin import builtin_source
from normlab.data.corpus import Corpus
from normlab.data.files import file_source
from normlab.data.hub import hub_source
from normlab.data.pretrained import find_tokenizer
from normlab.data.source import Notify, Source
from normlab.data.tokenizer import TokenizerSpec


def load_corpus(config: Config, notify: Notify = lambda line: None) -> Corpus:
    """The tokens that this configuration trains on. `notify` gets lines meant for the user."""
    data, tokenizer = config.data, config.tokenizer
    source = _source(data, notify)
    spec = TokenizerSpec(tokenizer, find_tokenizer(tokenizer.id, notify) if tokenizer.id else None)
    folder = cache.entry(source.key, data.column, data.encoding, data.document, data.max_tokens, spec.key)
    cache.ensure(
        folder,
        lambda scratch: build(source, data, spec, scratch),
        on_wait=lambda: notify(f"Waiting for another job that is tokenising {source.name}."),
    )
    corpus = Corpus.open(folder, source.name)
    for note in corpus.notes:
        notify(note)
    return corpus


def _source(data: DataConfig, notify: Notify) -> Source:
    if data.id is not None:
        return hub_source(data, notify)
    return builtin_source() if data.path is None else file_source(data, notify)
