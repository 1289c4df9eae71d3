"""Bytes to text. A byte order mark, or else data.encoding, or else UTF-8: nothing is guessed."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from normlab.data.source import MAX_RECORD, ReadContext, too_large
from normlab.errors import DataError

_BLOCK = 1 << 18
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Bad bytes decode to a lone surrogate, which no text holds, so that their line can be counted.
_BAD = "\udc80"
codecs.register_error("normlab.mark", lambda error: (_BAD, getattr(error, "end", 0)))
_FORMATS = "text, Markdown, CSV, TSV, JSON and JSON Lines (plain or gzip), and Parquet"
_ENCODINGS = (
    "data.encoding=gb18030 (simplified Chinese), cp950 (traditional Chinese, Windows' Big5) or "
    "cp1252 (Western Windows)"
)
# GB18030 and cp1252 decode nearly any bytes: other encodings become private-use characters or runs of signs.
_GARBLED = re.compile(r"[\ue000-\uf8ff]|([\xa1-\xff])(?!\1)[\xa1-\xbf][\xa1-\xff]{2}")


def blocks(path: Path, context: ReadContext) -> Iterator[str]:
    """The file's text in blocks, with every kind of line end as \\n."""
    line = 1
    try:
        with io.BufferedReader(io.FileIO(path), _BLOCK) as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            stream = io.BufferedReader(gzip.GzipFile(fileobj=file), _BLOCK) if packed else file
            encoding = _encoding(path, stream.peek(_BLOCK), context)
            with io.TextIOWrapper(stream, encoding, errors="normlab.mark") as text:
                while block := text.read(_BLOCK):
                    if "\0" in block or _BAD in block:
                        raise _unreadable(path, line, block, encoding)
                    line += block.count("\n")
                    # A second mark, from a file saved twice, and the end-of-file mark of DOS.
                    yield block.lstrip("\ufeff").rstrip("\x1a")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path}: the gzip file is truncated or damaged ({error}).") from None
    except UnicodeError as error:
        raise DataError(f"{path}: {error}. Try data.encoding=utf-16-le or utf-16-be.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def lines(path: Path, context: ReadContext) -> Iterator[str]:
    """Each line with its \\n, which the last one may lack."""
    count, size = 0, 0
    pending: list[str] = []
    for block in blocks(path, context):
        *whole, rest = block.split("\n")
        if size + len(whole[0] if whole else rest) > MAX_RECORD:
            raise too_large(f"{path}, line {count + 1}")
        if whole:
            whole[0], pending, size = "".join([*pending, whole[0]]), [], 0
            count += len(whole)
            yield from (line + "\n" for line in whole)
        pending.append(rest)
        size += len(rest)
    if size:
        yield "".join(pending)


def _encoding(path: Path, start: bytes, context: ReadContext) -> str:
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    encoding = marked or codecs.lookup(context.encoding or "utf-8").name
    if not encoding.startswith("utf"):
        _check_legacy(path, start, encoding)
    if not marked or codecs.lookup(context.encoding or "utf-8").name.startswith("utf"):
        context.used.add("data.encoding")
    context.read_as[encoding.removesuffix("-sig")] = None
    return encoding


def _check_legacy(path: Path, start: bytes, encoding: str) -> None:
    if _is_beyond_ascii_utf8(start):
        raise DataError(
            f"{path} is UTF-8, and data.encoding={encoding} would garble it. "
            "Leave it out, and save any other files as UTF-8 too."
        )
    text = start.decode(encoding, "replace")
    garbled = [found.start() for found in _GARBLED.finditer(text)]
    if len(garbled) > 8 and 20 * len(garbled) > len(text) - len(text.encode("ascii", "ignore")):
        sample = text[garbled[0] : garbled[0] + 12]
        raise DataError(f"{path}: data.encoding={encoding} garbles it, as in {sample!r}. Try {_ENCODINGS}.")


def _is_beyond_ascii_utf8(start: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False
    # A word or two of a legacy encoding can be valid UTF-8 by chance.
    return len(start) - len(text) > 8


def _unreadable(path: Path, line: int, block: str, encoding: str) -> DataError:
    index = block.find("\0" if "\0" in block else _BAD)
    line += block.count("\n", 0, index)
    if "\0" in block:
        return DataError(
            f"{path}, line {line}: binary, not text (it holds NUL bytes). The formats are {_FORMATS}. "
            "For UTF-16 without a byte order mark, add data.encoding=utf-16-le."
        )
    cause = "the file is binary or damaged"
    if index == len(block) - 1:
        cause = "the file is truncated inside a character"
    return DataError(
        f"{path}, line {line}: not valid {encoding.removesuffix('-sig').upper()}. Either {cause}, or it has "
        f"another encoding: name it, like {_ENCODINGS}."
    )
