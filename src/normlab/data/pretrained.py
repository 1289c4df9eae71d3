"""Find and read someone else's tokenizer."""

from pathlib import Path
from typing import Any

from normlab.data.source import Notify
from normlab.errors import DataError
from normlab.reading.network import first_line, hub_file

_FILE = "tokenizer.json"
_CHOICES = f"Without a network, use tokenizer=byte, char or bpe, or give tokenizer.id the path of a {_FILE}."


def find_tokenizer(name: str, notify: Notify) -> Path:
    """`name` is a tokenizer.json, a folder that holds one, or a model of the Hugging Face Hub."""
    return hub_file("tokenizer.id", name, _FILE, _CHOICES, notify)


def read_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise DataError(f"{path} is not a {_FILE} of the tokenizers library: {first_line(error)}.") from None
