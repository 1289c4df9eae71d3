"""Names inside a run folder, and the file operations that keep it whole."""

import errno
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

FORMAT = 1
CONFIG = "config.yaml"
MODEL_CONFIG = "hf_config.json"
SUMMARY = "summary.json"
EVIDENCE = "evidence.pt"
HISTORY = "history"
CHECKPOINTS = "checkpoints"
PLUGINS = "plugins"
TOKENIZER, ALPHABET = "tokenizer.json", "alphabet.txt"
TRACEBACK = "traceback.txt"
LOCK = ".lock"
REPLACED = ".replaced"
PARTIAL_SUFFIX = ".partial"
SHARDS_SUFFIX = ".shards"
OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DISK_FAILURES = (errno.EIO, errno.EROFS, errno.ESTALE)
# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
_IN_USE_ON_WINDOWS = (5, 32)


@contextmanager
def atomic_file(path: Path, writer: str = "") -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one, whenever the writer dies. Rival writers name themselves."""
    partial = path.with_name(path.name + writer + PARTIAL_SUFFIX)
    try:
        # A leftover may be a link, and writing through it would change another file.
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while a reader, such as a report or a virus scanner, has either file open."""
    for attempts_left in reversed(range(100)):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE_ON_WINDOWS or not attempts_left:
                raise
            time.sleep(0.1)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(_strict(value), indent=2, ensure_ascii=False, allow_nan=False)
    with atomic_file(path) as file:
        file.write(text.encode("utf-8", "backslashreplace") + b"\n")


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def is_being_written(folder: Path) -> bool:
    """The system frees the lock when its process dies, so this tells a live run from a killed one."""
    if not (folder / LOCK).is_file():
        return False
    try:
        with FileLock(folder / LOCK, timeout=0):
            return False
    except OSError:
        # It is held, or this user may not take it. Then the summary's own word stands.
        return True
