"""What every source of text offers."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from normlab.errors import DataError

Notify = Callable[[str], None]

# In characters. Far more than a long novel has.
MAX_RECORD = 32_000_000
OFFLINE_CHOICES = "Without a network, use data=builtin or data.path=YOUR_TEXT."


@dataclass
class ReadContext:
    """One pass over a source: what the user asked for, and what the readers find out on the way."""

    column: str | None = None
    encoding: str | None = None
    document: str | None = None
    used: set[str] = field(default_factory=set)
    """The keys, such as data.column, that applied to some file."""
    read_as: dict[str, None] = field(default_factory=dict)
    """Encodings, columns and units, in the order met."""
    warnings: Counter[str] = field(default_factory=Counter)
    """What the user should hear about, and how often it occurred."""


Documents = Callable[[ReadContext], Iterator[str]]


@dataclass(frozen=True)
class Source:
    name: str
    key: object
    """Whatever decides the documents, fit for JSON."""
    train: Documents
    validation: Documents | None = None
    """None if the validation documents are to be held out from `train`."""


def too_large(where: str, hint: str = "") -> DataError:
    return DataError(
        f"{where}: one record has more than {MAX_RECORD:,} characters, which is the limit. "
        f"{hint}Split it into several."
    )
