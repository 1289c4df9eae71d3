"""Find and read someone else's tokenizer."""

from pathlib import Path
from typing import Any

from normlab.errors import DataError


def read_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise DataError(f"{path} is not a tokenizer of the tokenizers library: {error}") from None
