"""Which of a folder's files are for training, for validation and for neither, by the usual names of splits."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

# The words of the `datasets` library. To the Hugging Face Trainer, `eval` is the validation split.
WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "devtest"),
    "validation": ("validation", "valid", "val", "dev"),
    "eval": ("eval", "evaluation"),
}
_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SHARD = re.compile(r"\d+-of-\d+.*")


@dataclass(frozen=True)
class Splits:
    train: list[Path]
    validation: list[Path] = field(default_factory=list)
    unused: list[Path] = field(default_factory=list)


def by_name(files: list[Path]) -> Splits:
    """Files that all name one split were chosen as such, and are the text."""
    absolute = [path.absolute() for path in files]
    root = os.path.commonpath([path.parent for path in absolute])
    named = {path: _named(whole.relative_to(root)) for path, whole in zip(files, absolute, strict=True)}
    splits = {split for split, _ in named.values()}
    if len(splits) == 1:
        return Splits(files)
    # Among ordinary texts, dev_notes.md is too doubtful to be the whole validation text.
    sure = {path: split for path, (split, is_last) in named.items() if is_last or "train" in splits}
    held = "validation" if "validation" in sure.values() else "eval"
    found = Splits([])
    for path, (split, _) in named.items():
        is_held = sure.get(path) == held
        (found.train if split in (None, "train") else found.validation if is_held else found.unused).append(
            path
        )
    return found


def _named(path: Path) -> tuple[str | None, bool]:
    """The split that the outermost telling part of a path names, and whether its word ends that name."""
    for part in path.parts:
        fields = [_words(text) for text in _SHARD.sub("", part).split(".")]
        words = {word for words in fields for word in words}
        named = [split for split, known in WORDS.items() if words.intersection(known)]
        # A folder such as train_test_split leaves it to its files.
        if len(named) == 1 or (named and part == path.name):
            return named[0], any(words[-1] in WORDS[named[0]] for words in fields if words)
    return None, False


def _words(name: str) -> list[str]:
    words = _WORD.findall(_CAMEL_HUMP.sub(" ", name).lower())
    return [stem for word in words if (stem := re.sub("(data)?(set|split)?$", "", word))]
