"""What every source of text offers."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from normlab.reading.text import TextFile

Notify = Callable[[str], None]

OFFLINE_CHOICES = "Without a network, use data=builtin or data.path=YOUR_TEXT."
_ENCODINGS = (
    "Name its encoding, like data.encoding=gb18030 (simplified Chinese), cp950 (traditional Chinese, Windows' Big5), "
    "cp1252 (Western Windows) or utf-16-le."
)


@dataclass
class ReadContext:
    """One pass over a source: what the user asked for, and what the readers find out on the way."""

    column: str | None = None
    encoding: str | None = None
    document: str | None = None
    used: set[str] = field(default_factory=set)
    """The keys, such as data.column, that applied to some file."""
    read_as: dict[str, None] = field(default_factory=dict)
    """Columns and units, in the order met."""
    warnings: Counter[str] = field(default_factory=Counter)
    """What the user should hear about, and how often it occurred."""

    def open(self, path: Path) -> TextFile:
        self.used.add("data.encoding")
        return TextFile(path, self.encoding or "utf-8", _ENCODINGS)


Documents = Callable[[ReadContext], Iterator[str]]


@dataclass(frozen=True)
class Source:
    name: str
    key: object
    """Whatever decides the documents, fit for JSON."""
    train: Documents
    validation: Documents | None = None
    """None if the validation documents are to be held out from `train`."""
