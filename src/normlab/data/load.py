"""From a configuration to its corpus, by way of the cache."""

from functools import partial
from pathlib import Path

from normlab.config import Config
from normlab.data import cache, tokenised
from normlab.data.build import build
from normlab.data.builtin import builtin_source, stdlib_source
from normlab.data.corpus import Corpus
from normlab.data.files import file_source, find_files
from normlab.data.hub import hub_source
from normlab.data.pretrained import find_tokenizer, read_tokenizer
from normlab.data.source import Notify, Source
from normlab.data.tokenizer import Bytes, Subwords, TokenizerSpec
from normlab.errors import DataError
from normlab.runs import Run
from normlab.runs.folder import TOKENIZER


def _quiet(line: str) -> None:
    pass


def load_corpus(config: Config, notify: Notify = _quiet) -> Corpus:
    """The tokens that this configuration trains on. `notify` gets lines meant for the user."""
    data, tokenizer = config.data, _tokenizer(config, notify)
    found = find_files(data, notify) if data.path else None
    if found and tokenised.holds_ids(found, data):
        return tokenised.corpus_of_ids(config, found, tokenizer, partial(_wait, str(data.path), notify))
    built_in = stdlib_source if data.name == "stdlib" else builtin_source
    source = file_source(data, found) if found else hub_source(data, notify) if data.id else built_in()
    for key in (key for key in ("vocab_size", "dtype") if getattr(data, key)):
        raise DataError(f"data.{key} has no effect: {source.name} holds text, not token ids.")
    corpus = _corpus(config, source, tokenizer, notify)
    if config.resume is None or (recorded := Run(config.resume).summary.get("data_hash")) == corpus.data_hash:
        return corpus
    # Another release of `tokenizers` may fit other merges, and a model on the Hub may have changed.
    if (kept := _kept_tokenizer(config)) and (
        own := _corpus(config, source, kept, _quiet)
    ).data_hash == recorded:
        return own
    if found:
        # Release 0.1 knew no splits by name, and a run must go on with the text that it began with.
        whole = _corpus(config, file_source(data, find_files(data, _quiet, by_name=False)), tokenizer, _quiet)
        if recorded == whole.data_hash:
            notify(
                "The resumed run began before those names were honoured, so it goes on with its own split of "
                "all the files instead. It has trained on the validation and test files."
            )
            return whole
    return corpus


def vocab_size_of(config: Config) -> int:
    """Without reading the text, unless the tokenizer is fitted on it. BPE on a text of the Hub is taken to fill up."""
    data, tokenizer = config.data, _tokenizer(config, _quiet)
    if data.path and tokenised.holds_ids(find_files(data, _quiet), data):
        return tokenised.vocabulary_of(config, tokenizer).size
    if tokenizer or config.tokenizer.name == "byte":
        return (Subwords(read_tokenizer(tokenizer)) if tokenizer else Bytes()).vocabulary.size
    return (data.id and config.tokenizer.vocab_size) or load_corpus(config).vocab_size


def _tokenizer(config: Config, notify: Notify) -> Path | None:
    try:
        return find_tokenizer(config.tokenizer.id, notify) if config.tokenizer.id else None
    except DataError:
        if kept := _kept_tokenizer(config):
            return kept
        raise


def _kept_tokenizer(config: Config) -> Path | None:
    kept = Run(config.resume).path / TOKENIZER if config.resume else None
    return kept if kept and kept.is_file() else None


def _corpus(config: Config, source: Source, tokenizer: Path | None, notify: Notify) -> Corpus:
    data, spec = config.data, TokenizerSpec(config.tokenizer, tokenizer)
    folder = cache.entry(source.key, data.column, data.encoding, data.document, data.max_tokens, spec.key)
    cache.ensure(
        folder,
        lambda scratch: build(source, data, spec, scratch),
        partial(_wait, source.name, notify, folder),
    )
    corpus = Corpus.open(folder, source.name)
    for note in corpus.notes:
        notify(note)
    return corpus


def _wait(name: str, notify: Notify, folder: Path) -> None:
    notify(
        f"Waiting for another job that is tokenising {name}. "
        f"If it was killed on another node, delete {folder}.lock."
    )
