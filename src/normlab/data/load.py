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
from normlab.runs import Run


def _quiet(line: str) -> None:
    pass


def load_corpus(config: Config, notify: Notify = _quiet) -> Corpus:
    """The tokens that this configuration trains on. `notify` gets lines meant for the user."""
    corpus = _corpus(config, _source(config.data, notify), notify)
    if config.resume is None or config.data.path is None:
        return corpus
    recorded = Run(config.resume).summary.get("data_hash")
    if recorded != corpus.data_hash:
        # Release 0.1 knew no splits by name, and a run must go on with the text that it began with.
        whole = _corpus(config, file_source(config.data, _quiet, by_name=False), _quiet)
        if recorded == whole.data_hash:
            notify(
                "The resumed run began before those names were honoured, so it goes on with its own split of "
                "all the files instead. It has trained on the validation and test files."
            )
            return whole
    return corpus


def _corpus(config: Config, source: Source, notify: Notify) -> Corpus:
    data, tokenizer = config.data, config.tokenizer
    spec = TokenizerSpec(tokenizer, find_tokenizer(tokenizer.id, notify) if tokenizer.id else None)
    folder = cache.entry(source.key, data.column, data.encoding, data.document, data.max_tokens, spec.key)
    cache.ensure(
        folder,
        lambda scratch: build(source, data, spec, scratch),
        on_wait=lambda: notify(
            f"Waiting for another job that is tokenising {source.name}. "
            f"If it was killed on another node, delete {folder}.lock."
        ),
    )
    corpus = Corpus.open(folder, source.name)
    for note in corpus.notes:
        notify(note)
    return corpus


def _source(data: DataConfig, notify: Notify) -> Source:
    if data.id is not None:
        return hub_source(data, notify)
    return builtin_source() if data.path is None else file_source(data, notify)
