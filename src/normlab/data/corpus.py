"""A tokenised text, as it lies in the cache."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normlab.data.shards import CHUNK, TokenFiles
from normlab.runs.folder import ALPHABET, TOKENIZER

Ids = NDArray[np.int64]

MANIFEST = "corpus.json"


@dataclass(frozen=True)
class Vocabulary:
    """The tokenizer's own ids come first. The special ones follow, so that no text can spell them."""

    text_tokens: int
    has_specials: bool = True
    """False where no batch holds one, so that a model has just the vocabulary that its shards were made for."""

    @classmethod
    def of_size(cls, size: int) -> "Vocabulary":
        return cls(size - cls(0).size)

    @property
    def end(self) -> int:
        return self.text_tokens

    @property
    def mask(self) -> int:
        return self.text_tokens + 1

    @property
    def pad(self) -> int:
        return self.text_tokens + 2

    @property
    def targets(self) -> int:
        """How many ids can be predicted: the text's and the end of a document."""
        return self.text_tokens + 1

    @property
    def size(self) -> int:
        return self.text_tokens + 3 * self.has_specials

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.size <= 1 << 16 else "<u4")


@dataclass(frozen=True)
class Split:
    """Documents end to end, each closed by the end token, and the offset at which each one ends."""

    folder: Path
    name: str
    vocabulary: Vocabulary

    @property
    def token_file(self) -> Path:
        return self.folder / f"{self.name}.tokens"

    @property
    def end_file(self) -> Path:
        return self.folder / f"{self.name}.ends"

    @cached_property
    def tokens(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.token_file, self.vocabulary.dtype, "r"))

    @cached_property
    def ends(self) -> Ids:
        return np.asarray(np.memmap(self.end_file, "<i8", "r"))

    @property
    def size(self) -> int:
        return len(self.tokens)

    def windows(self, starts: Ids, span: int) -> Ids:
        """[starts, span]. The last window wraps around to the first document."""
        return self.tokens.take(starts[:, None] + np.arange(span), mode="wrap").astype(np.int64)

    def chunks(self) -> Iterator[Ids]:
        """All tokens in order. Read, not mapped, since mapped pages would stay in the process's memory."""
        with self.token_file.open("rb") as file:
            while len(chunk := np.fromfile(file, self.vocabulary.dtype, CHUNK)):
                yield chunk.astype(np.int64)


@dataclass(frozen=True)
class Corpus:
    folder: Path
    vocabulary: Vocabulary
    train: Split | TokenFiles
    validation: Split | TokenFiles
    source: str
    description: str
    data_hash: str
    notes: tuple[str, ...]
    """What the user should hear about how the text was read."""

    @property
    def vocab_size(self) -> int:
        return self.vocabulary.size

    @property
    def tokenizer_files(self) -> list[Path]:
        """What is needed to read the ids."""
        return [path for name in (TOKENIZER, ALPHABET) if (path := self.folder / name).exists()]

    @classmethod
    def open(cls, folder: Path, source: str) -> "Corpus":
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        vocabulary = Vocabulary(manifest["text_tokens"])
        train, validation = Split(folder, "train", vocabulary), Split(folder, "validation", vocabulary)
        read_as = f" ({', '.join(manifest['read_as'])})" if manifest["read_as"] else ""
        description = (
            f"{source}{read_as}: {len(train.ends) + len(validation.ends):,} documents, "
            f"{len(train.tokens):,} training and {len(validation.tokens):,} validation "
            f"{manifest['tokenizer']} tokens"
        )
        notes = tuple(manifest["notes"])
        return cls(folder, vocabulary, train, validation, source, description, manifest["data_hash"], notes)
