"""Build a folder once, however many processes ask for it at a time and whichever of them is killed."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from normlab.data.files import LARGE_BYTES, digest, state_of
from normlab.errors import DataError

_DIGESTS = "digests.json"


def entry(*parts: object, kind: str = "tokens") -> Path:
    """The folder for whatever these parts decide."""
    root = os.environ.get("NORMLAB_CACHE") or platformdirs.user_cache_dir("normlab")
    key = hashlib.sha256(json.dumps([_code_digest(), *parts]).encode()).hexdigest()
    return Path(os.path.expanduser(root), kind, key[:32]).absolute()  # noqa: PTH111  (Path's raises for an unknown user)


@cache
def _code_digest() -> str:
    # Someone who edits a reader must not be handed yesterday's tokens.
    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *here.with_name("reading").glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def ensure(folder: Path, build: Callable[[Path], None], on_wait: Callable[[], None] = lambda: None) -> None:
    """Unless `folder` is whole, have `build` fill a scratch folder, which then takes its place."""
    if _is_whole(folder):
        return
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The system frees this lock when its holder dies.
        lock = FileLock(folder.with_name(f"{folder.name}.lock"))
        try:
            lock.acquire(timeout=1)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            if not _is_whole(folder):
                _build_aside(folder, build)
        finally:
            lock.release()
    except OSError as error:
        raise DataError(
            f"Cannot write the cache in {folder.parent}: {error.strerror or error}. "
            "Set NORMLAB_CACHE to a writable folder with room."
        ) from None


def _build_aside(folder: Path, build: Callable[[Path], None]) -> None:
    scratch = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        build(scratch)
        for path in scratch.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        digests = {path.name: [digest(path), _state(path)] for path in scratch.iterdir()}
        (scratch / _DIGESTS).write_text(json.dumps(digests), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _state(path: Path) -> list[int] | None:
    """It stands in for a large file's hash, which would take minutes at every start."""
    status = path.stat()
    return state_of(status) if status.st_size > LARGE_BYTES else None


def _is_whole(folder: Path) -> bool:
    """A cleaner of scratch disks takes single files, and a power loss leaves zeros in files of the right size."""
    try:
        digests = dict(json.loads((folder / _DIGESTS).read_bytes()))
        return bool(digests) and all(
            (state and state == _state(folder / name)) or digest(folder / name) == known
            for name, (known, state) in digests.items()
        )
    except (OSError, ValueError, TypeError, DataError):
        return False
