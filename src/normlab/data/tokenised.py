"""The corpus of files that hold token ids already. Only the first start reads them whole."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from normlab.config import Config
from normlab.config.data import DataConfig
from normlab.data import cache, files, shards
from normlab.data.build import progress
from normlab.data.corpus import MANIFEST, Corpus, Vocabulary
from normlab.data.formats import id_column
from normlab.data.holdout import VALIDATION_SHARE
from normlab.data.pretrained import read_tokenizer
from normlab.data.shards import TokenFile, TokenFiles
from normlab.data.source import ReadContext
from normlab.data.splits import Splits
from normlab.data.tokenizer import Subwords
from normlab.errors import DataError

_VALIDATION_TOKENS = 2_000_000


def holds_ids(found: Splits, data: DataConfig) -> bool:
    first = found.train[0]
    is_asked = data.vocab_size is not None or data.column == id_column.IDS
    if data.column not in (None, id_column.IDS):
        return files.is_shard(first)
    return files.is_shard(first) or id_column.holds_ids(first, ReadContext(encoding=data.encoding), is_asked)


def vocabulary_of(config: Config, tokenizer: Path | None) -> Vocabulary:
    data = config.data
    if config.tokenizer.name in ("bpe", "char") or not (tokenizer or data.vocab_size):
        raise DataError(
            f"data.path={data.path} holds token ids, not text for tokenizer={config.tokenizer.name}. Name the "
            "tokenizer that made them, like tokenizer=pretrained tokenizer.id=openai-community/gpt2, or else "
            "their range, like data.vocab_size=50257."
        )
    known = Subwords(read_tokenizer(tokenizer)).vocabulary.text_tokens if tokenizer else 0
    if (size := data.vocab_size or known) < known:
        raise DataError(f"data.vocab_size={size} is less than the {known} ids of {config.tokenizer.id}.")
    return Vocabulary(size, has_specials=config.masks or config.is_foreign)


def corpus_of_ids(
    config: Config, found: Splits, tokenizer: Path | None, on_wait: Callable[[Path], None]
) -> Corpus:
    data, vocabulary, name = config.data, vocabulary_of(config, tokenizer), files.name_of(config.data, found)
    paths, limit = [*found.train, *found.validation], vocabulary.text_tokens
    narrowest = np.dtype("<u2" if limit <= 1 << 16 else "<u4")
    if any(files.is_shard(path) != files.is_shard(paths[0]) for path in paths):
        raise DataError(f"{name} mixes shards of token ids with other files. Name one kind with a glob.")
    in_place = [
        shards.open_shard(path, data.dtype or narrowest.name) for path in filter(files.is_shard, paths)
    ]
    _refuse_unused(data, name, in_place)

    def splits(folder: Path) -> tuple[TokenFiles, TokenFiles]:
        parts = in_place or [
            TokenFile(path, narrowest, 0, path.stat().st_size // narrowest.itemsize)
            for path in (folder / f"{number}.bin" for number in range(len(paths)))
        ]
        return _split(parts[: len(found.train)], parts[len(found.train) :], data.max_tokens)

    def build(folder: Path) -> None:
        for number, path in enumerate([] if in_place else paths):
            _copy_column(
                path, folder / f"{number}.bin", ReadContext(encoding=data.encoding), limit, narrowest
            )
        digests = [_digest(split, limit, narrowest) for split in splits(folder)]
        if digests[0] == digests[1]:
            raise DataError(f"{name}: the validation tokens are a copy of the training tokens.")
        if tokenizer:
            Subwords(read_tokenizer(tokenizer)).save(folder)
        data_hash = hashlib.sha256(json.dumps([limit, *digests]).encode()).hexdigest()
        (folder / MANIFEST).write_text(json.dumps({"data_hash": data_hash}), encoding="utf-8")

    key = [(path.suffix, files.version(path)) for path in paths], len(found.train), limit, data.dtype
    folder = cache.entry(key, data.max_tokens, tokenizer and files.digest(tokenizer))
    cache.ensure(folder, build, lambda: on_wait(folder))
    train, validation = splits(folder)
    made_by = f" of {config.tokenizer.id}" if tokenizer else ""
    description = f"{name}: {train.size:,} training and {validation.size:,} validation token ids{made_by}"
    data_hash = json.loads((folder / MANIFEST).read_bytes())["data_hash"]
    return Corpus(folder, vocabulary, train, validation, name, description, data_hash, ())


def _refuse_unused(data: DataConfig, name: str, in_place: list[TokenFile]) -> None:
    unused = {
        "data.packed=false": not data.packed,
        "data.document": data.document,
        "data.column": in_place and data.column,
        "data.encoding": in_place and data.encoding,
    }
    for setting in filter(unused.get, unused):
        raise DataError(f"{setting} has no effect: {name} is read as one stream of token ids.")
    if data.dtype and not any(shard.is_bare for shard in in_place):
        raise DataError(f"data.dtype has no effect: {name} states the width of its integers.")


def _split(
    train: list[TokenFile], validation: list[TokenFile], most: int | None
) -> tuple[TokenFiles, TokenFiles]:
    whole = TokenFiles(train)
    held = 0 if validation else min(int(VALIDATION_SHARE * whole.size) + 1, _VALIDATION_TOKENS)
    end = whole.size - held
    return whole.between(0, min(end, most or end)), TokenFiles(validation) if validation else whole.between(
        end, whole.size
    )


def _copy_column(path: Path, target: Path, context: ReadContext, limit: int, dtype: np.dtype[Any]) -> None:
    """A compressed or textual column cannot be read at a random place."""
    done = 0
    with target.open("wb") as file, progress(f"Reading {path.name}") as advance:
        for ids in id_column.read(path, context):
            shards.check_range(ids, limit, str(path), done)
            advance(file.write(ids.astype(dtype).data))
            done += len(ids)
    if not done:
        raise DataError(f"{path} is empty: it holds no {id_column.IDS}.")


def _digest(split: TokenFiles, limit: int, dtype: np.dtype[Any]) -> str:
    """The same for the same ids, whatever their files' format and number."""
    digest = hashlib.sha256()
    with progress("Checking the token ids", split.size * dtype.itemsize) as advance:
        for ids in (ids for part in split.parts for ids in part.checked(limit)):
            digest.update(ids.astype(dtype, copy=False).data)
            advance(len(ids) * dtype.itemsize)
    return digest.hexdigest()
