"""Bytes to text. A byte order mark names the encoding, or else the user does: nothing is guessed."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer.utils import identify_sig_or_bom

from normlab.errors import DataError

# In characters. Far more than a long novel has.
MAX_RECORD = 32_000_000
_BLOCK = 1 << 18
# Bad bytes decode to NUL, which no text holds, so that the error can give their line.
codecs.register_error("normlab.nul", lambda error: ("\0", getattr(error, "end", 0)))


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str = "utf-8"
    advice: str = "Save it as UTF-8."
    """For a file that has another encoding."""
    errors: str = "normlab.nul"

    def blocks(self) -> Iterator[str]:
        """The text in blocks, with every kind of line end as \\n."""
        line, is_packed = 1, self.path.suffix.lower() == ".gz"
        try:
            with gzip.open(self.path) if is_packed else self.path.open("rb") as file:
                text = io.TextIOWrapper(
                    file, identify_sig_or_bom(file.peek(4))[0] or self.encoding, self.errors
                )
                while block := text.read(_BLOCK):
                    line += block.partition("\0")[0].count("\n")
                    if "\0" in block:
                        name = codecs.lookup(text.encoding).name.upper()
                        raise DataError(
                            f"{self.path}, line {line}: not valid {name} text. The file is binary or truncated, "
                            f"or has another encoding. {self.advice}"
                        )
                    # The byte order mark, and the end-of-file mark of DOS.
                    yield block.lstrip("\ufeff").rstrip("\x1a")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{self.path}: the gzip file is truncated or damaged ({error}).") from None
        except UnicodeError as error:
            raise DataError(f"{self.path}: {error}. {self.advice}") from None
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}.") from None

    def lines(self) -> Iterator[str]:
        """Each line with its \\n, which the last one may lack."""
        count, size = 0, 0
        pending: list[str] = []
        for block in self.blocks():
            *whole, rest = block.split("\n")
            if size + len(whole[0] if whole else rest) > MAX_RECORD:
                raise too_large(f"{self.path}, line {count + 1}")
            if whole:
                whole[0], pending, size = "".join([*pending, whole[0]]), [], 0
                count += len(whole)
                # Files that were joined keep their byte order marks.
                yield from (line.lstrip("\ufeff") + "\n" for line in whole)
            pending.append(rest)
            size += len(rest)
        if size:
            yield "".join(pending).lstrip("\ufeff")


def too_large(where: str, hint: str = "") -> DataError:
    return DataError(
        f"{where}: one record has more than {MAX_RECORD:,} characters, which is the limit. "
        f"{hint}Split it into several."
    )
