"""Write where the user points, without ever replacing or removing a file that is not normlab's own."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from normlab.errors import NormlabError
from normlab.runs.folder import atomic_file, write_json
from normlab.runs.loaded import digest

_PAGE_MARK = b'<meta name="generator" content="normlab">'


@dataclass(frozen=True)
class OwnFiles:
    """A file in `folder` is our own while it has the hash that the manifest there records for it."""

    folder: Path
    manifest: str
    option: str
    """The flag with which the user chooses another place."""

    def refuse_others(self, names: Iterable[str]) -> None:
        if taken := [
            name for name in names if os.path.lexists(self.folder / name) and not self._is_own(name)
        ]:
            raise NormlabError(
                f"Nothing was written: {self.folder} already holds {', '.join(taken)}, which normlab did not write "
                f"there or which you have edited. Move that away, or choose another {self.option}."
            )

    def write(self, make: Callable[[Path], Iterable[Path]], remove_stale: bool = False) -> list[Path]:
        """`make` writes into a scratch folder, so that all of its files arrive or none."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".normlab-", dir=self.folder) as scratch:
                made = {path.name: digest(path) for path in make(Path(scratch))}
                self.refuse_others(name for name in made if digest(self.folder / name) != made[name])
                known = self._known()
                for name in known if remove_stale else ():
                    # Left in place, it would pass for a figure of these runs.
                    if name not in made and self._is_own(name):
                        (self.folder / name).unlink()
                for name in made:
                    Path(scratch, name).replace(self.folder / name)
                write_json(self.folder / self.manifest, made if remove_stale else known | made)
        except OSError as error:
            raise NormlabError(
                f"Cannot write into {self.folder}: {error.strerror}. Choose another {self.option}."
            ) from error
        return [self.folder / name for name in made]

    def _is_own(self, name: str) -> bool:
        found = digest(self.folder / name)
        return found is not None and found == self._known().get(name)

    def _known(self) -> dict[str, str]:
        try:
            listed = dict(json.loads((self.folder / self.manifest).read_bytes()))
            return {name: value for name, value in listed.items() if Path(name).name == name}
        except (OSError, ValueError, TypeError):
            return {}


def refuse_other_page(path: Path) -> None:
    if os.path.lexists(path) and not (path.is_file() and _PAGE_MARK in _start_of(path)):
        raise NormlabError(
            f"{path} exists and is not a page of normlab's. Move it away, or choose another -o."
        )


def save_page(path: Path, html: str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A sweep and a watcher may write the same page at once.
        with atomic_file(path, writer=f".{os.getpid()}") as file:
            file.write(html.encode(errors="backslashreplace"))
    except OSError as error:
        raise NormlabError(f"Cannot write {path}: {error.strerror}. Choose another with -o.") from error
    return path


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
