"""What every source of text offers."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

Notify = Callable[[str], None]


@dataclass
class Reading:
    """One pass over a source: what the user asked for, and what the readers find out on the way."""

    column: str | None = None
    encoding: str | None = None
    read_as: dict[str, None] = field(default_factory=dict)
    """Encodings, columns and units, in the order met."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many records were passed over, by reason."""


Documents = Callable[[Reading], Iterator[str]]


@dataclass(frozen=True)
class Source:
    name: str
    key: object
    """Whatever decides the documents, fit for JSON."""
    train: Documents
    validation: Documents | None = None
    """None if the validation documents are to be held out from `train`."""
