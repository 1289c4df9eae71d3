"""Documents in UTF-8 become token ids, each document closed by the end token."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from normlab.config.data import TokenizerConfig
from normlab.data.corpus import Vocabulary
from normlab.data.files import digest
from normlab.data.formats.plain_text import cut
from normlab.data.holdout import Subset
from normlab.data.pretrained import read_tokenizer
from normlab.data.spool import END_BYTE
from normlab.runs.folder import ALPHABET, TOKENIZER

_CODE_POINTS = 0x110000
# BPE's trainer and encoder need some hundred bytes of memory per byte of text.
BPE_SAMPLE_BYTES = 8_000_000
_PIECE_CHARACTERS = 1 << 16
_PIECES_BYTES = 1 << 20


class Tokenizer(Protocol):
    vocabulary: Vocabulary

    def encode(self, documents: list[bytes]) -> NDArray[Any]: ...

    def save(self, folder: Path) -> None:
        """Leave what is needed to read the ids."""


class Bytes:
    vocabulary = Vocabulary(256)

    def encode(self, documents: list[bytes]) -> NDArray[Any]:
        ids = np.frombuffer(END_BYTE.join([*documents, b""]), np.uint8).astype(self.vocabulary.dtype)
        ids[ids == END_BYTE[0]] = self.vocabulary.end
        return ids

    def save(self, folder: Path) -> None:
        pass


class Characters:
    """One id for each character of the training split, and one for all others."""

    def __init__(self, train: Iterable[list[bytes]]) -> None:
        seen = np.zeros(_CODE_POINTS, np.bool_)
        for documents in train:
            seen[_code_points(b"".join(documents).decode())] = True
        self._alphabet = np.flatnonzero(seen)
        self.vocabulary = Vocabulary(len(self._alphabet) + 1)
        self._ids = np.full(_CODE_POINTS, len(self._alphabet), self.vocabulary.dtype)
        self._ids[self._alphabet] = np.arange(len(self._alphabet))

    def encode(self, documents: list[bytes]) -> NDArray[Any]:
        texts = [document.decode() for document in documents]
        ids = self._ids[_code_points("".join(texts))]
        return np.insert(ids, np.cumsum([len(text) for text in texts]), self.vocabulary.end)

    def save(self, folder: Path) -> None:
        (folder / ALPHABET).write_bytes("".join(map(chr, self._alphabet.tolist())).encode())


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


class Subwords:
    """A tokenizer of the `tokenizers` library."""

    def __init__(self, model: Any) -> None:
        model.no_truncation()
        model.no_padding()
        # Despite its name, this makes "[MASK]" in a text ordinary text.
        model.encode_special_tokens = True
        self._model = model
        self.vocabulary = Vocabulary(max(model.get_vocab().values()) + 1)

    def encode(self, documents: list[bytes]) -> NDArray[Any]:
        ids: list[int] = []
        for group in _groups(documents):
            encodings = self._model.encode_batch_fast([text for text, _ in group], add_special_tokens=False)
            for encoding, (_, is_last) in zip(encodings, group, strict=True):
                ids += encoding.ids
                # A normaliser can leave nothing of a document.
                if is_last and ids and ids[-1] != self.vocabulary.end:
                    ids.append(self.vocabulary.end)
        return np.array(ids, self.vocabulary.dtype)

    def save(self, folder: Path) -> None:
        (folder / TOKENIZER).write_text(self._model.to_str(), encoding="utf-8")


def _groups(documents: list[bytes]) -> Iterator[list[tuple[str, bool]]]:
    """Pieces of bounded size in groups of bounded size, each with whether it ends its document."""
    group, size = [], 0
    for document in documents:
        pieces = list(cut(document.decode(), _PIECE_CHARACTERS))
        for number, piece in enumerate(pieces, 1):
            group.append((piece, number == len(pieces)))
            size += len(piece)
            if 3 * size >= _PIECES_BYTES:
                yield group
                group, size = [], 0
    yield group


def _train_bpe(train: Subset, vocab_size: int) -> Subwords:
    from tokenizers import Tokenizer as Model
    from tokenizers import decoders, models, pre_tokenizers, trainers

    model = Model(models.BPE())
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size - Vocabulary(0).size,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces = (piece for documents in train for group in _groups(documents) for piece, _ in group)
    stride = -(-train.size // BPE_SAMPLE_BYTES)
    model.train_from_iterator((piece for number, piece in enumerate(pieces) if number % stride == 0), trainer)
    return Subwords(model)


@dataclass(frozen=True)
class TokenizerSpec:
    """A tokenizer before it has seen the text."""

    config: TokenizerConfig
    pretrained: Path | None

    @property
    def key(self) -> object:
        if self.config.name in ("byte", "char"):
            return self.config.name
        model = digest(self.pretrained) if self.pretrained else self.config.vocab_size
        return [self.config.name, version("tokenizers"), model]

    @property
    def bytes_per_token(self) -> int:
        """A generous guess, for how much text to read to fill a budget of tokens."""
        return {"byte": 1, "char": 3}.get(self.config.name, 6)

    def fit(self, train: Subset) -> Tokenizer:
        if self.pretrained:
            return Subwords(read_tokenizer(self.pretrained))
        if self.config.vocab_size:
            return _train_bpe(train, self.config.vocab_size)
        return Characters(train) if self.config.name == "char" else Bytes()
