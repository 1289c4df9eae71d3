"""The record of what a run's own methods have loaded, and whether all of it is still as it was."""

import hashlib
import os
import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from pydantic import BaseModel

from normlab.runs.folder import PLUGINS
from normlab.runs.plugins import is_library

FILE = Path(PLUGINS, "loaded.json")
_LARGE = 1 << 24


class Loaded(BaseModel):
    """Paths are relative to the working folder, so a project can move with its runs."""

    code: str
    """The hash of what was known before the run began."""
    files: dict[str, str] = {}
    """The SHA-256 of each file that was read."""
    places: dict[str, str | None] = {}
    """Folders that were listed, with a hash of their names, and files that were looked for in vain."""
    modules: dict[str, str | None] = {}
    """What sys.path held under each imported name, before the methods could edit it."""
    others: list[str] = []
    """Hashes of other code that trained some of the steps, in this run or its parent."""
    mixed: bool = False
    """The code changed during the run, so no command gives this run again."""

    @staticmethod
    def of(folder: Path) -> "Loaded | None":
        try:
            return Loaded.model_validate_json((folder / FILE).read_bytes())
        except (OSError, ValueError):
            return None

    def changed(self, code: str) -> str | None:
        """The first thing that is not as it was, if there is one."""
        for name, known in {**self.places, **self.files}.items():
            if digest(Path(name)) != known:
                return name
        for name, known in self.modules.items():
            if module_digest(name, sys.path) != known:
                return f"The module {name}"
        return None if self.code == code else "Your method"

    @property
    def hash(self) -> str:
        """Of what was read, but not of where the methods looked, since unrelated files come and go there."""
        return hashlib.sha256(ascii([sorted(self.files.items()), self.others]).encode()).hexdigest()


def digest(path: Path) -> str | None:
    """Of a file's bytes or a folder's names. None for what is absent or cannot be read."""
    try:
        if path.is_dir():
            names = sorted(one.name for one in path.iterdir() if one.name != "__pycache__")
            return hashlib.sha256(ascii(names).encode()).hexdigest()
        if not path.is_file():
            return None
        if (status := path.stat()).st_size < _LARGE:
            return hashlib.sha256(path.read_bytes()).hexdigest()
        return _large(path.absolute(), (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return None


@lru_cache(maxsize=256)
def _large(path: Path, state: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def module_digest(name: str, search_path: Sequence[str]) -> str | None:
    spec = PathFinder.find_spec(name, list(search_path))
    if spec is None:
        return None
    # A package without __init__.py has no file, so its place stands for it.
    place = spec.origin or next(iter(spec.submodule_search_locations or []))
    if is_library(place):
        return "installed"
    return digest(Path(place)) if spec.origin else relative(place, Path.cwd())


def relative(path: str, root: Path) -> str:
    """Links stay in it, since one may point elsewhere tomorrow."""
    plain = os.path.realpath(path) if ".." in Path(path).parts else path
    same_drive = Path(plain).absolute().drive == root.drive
    return Path(os.path.relpath(plain, root) if same_drive else plain).as_posix()
