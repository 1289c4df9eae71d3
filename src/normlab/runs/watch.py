"""Watch what the user's own methods import and open while a run trains, through Python's audit events."""

import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal

from normlab.config import Config
from normlab.runs.folder import write_json
from normlab.runs.given import LOADED
from normlab.runs.loaded import FILE, Loaded, digest, module_digest, relative
from normlab.runs.plugins import NORMLAB, has_own_code, is_library, plugins_of
from normlab.runs.reader import Run
from normlab.runs.releases import NUMERICS, code_hash_of
from normlab.runs.writer import RunWriter

_EVENTS = {"open", "import", "os.listdir", "os.scandir", "ctypes.dlopen", "sqlite3.connect"}
_IMPORTERS = ("importlib._bootstrap_external", "_frozen_importlib_external", "zipimport")
# What these read is no input of a method: tracebacks' lines and compilers' caches.
_HOUSEKEEPERS = ("linecache", "torch._inductor", "triton")
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_FILE_NAME = re.compile(r"""["']([\w./-]+\.[A-Za-z]\w*)["']""")


class LoadWatch:
    active: "LoadWatch | None" = None

    def __init__(self, config: Config) -> None:
        self._plugins = plugins_of(config)
        self._hashes = {group: plugin.hash for group, plugin in self._plugins.items()}
        self._homes = tuple(str(one.home) for one in self._plugins.values() if one.home)
        self._root, self._search_path = Path.cwd(), sys.path.copy()
        self._loaded, self._recorded = Loaded(code=code_hash_of(NUMERICS, self._hashes)), ""
        self._sources: dict[str, tuple[str, bytes]] = {}
        self._named: set[str] = set()
        self._outputs: set[str] = set()
        # A method may load files from a thread of its own.
        self._lock = threading.RLock()
        for method in config.methods:
            for word in _words(method.params) if method.own else ():
                self._name(word, *(Path(home).parent for home in self._homes), *map(Path, self._homes))

    @property
    def code_hash(self) -> str:
        return code_hash_of(NUMERICS, self._hashes | {"loaded": self._loaded.hash})

    def follow(self, run: Run, in_place: bool) -> None:
        """This run's first steps are those of `run`: its own, or its parent's."""
        earlier = Loaded.of(run.path)
        if earlier and not earlier.changed(self._loaded.code):
            self._loaded = earlier.model_copy(update={"mixed": earlier.mixed and in_place})
        else:
            self._loaded.others.append(str(run.summary.get("code_hash")))
            self._loaded.mixed = in_place

    def record(self, writer: RunWriter) -> None:
        with self._lock:
            if (now := ascii(self._loaded)) != self._recorded:
                writer.refuse_linked_folders()
                (writer.path / FILE).parent.mkdir(exist_ok=True)
                write_json(writer.path / FILE, self._loaded.model_dump())
                self._recorded = now
            kept = [source for plugin in self._plugins.values() for source in plugin.sources.values()]
            while self._sources:
                version, (name, source) = self._sources.popitem()
                writer.keep_sources(version[:16], {} if source in kept else {name: source})
            if writer.summary and writer.summary["code_hash"] != self.code_hash:
                writer.update(code_hash=self.code_hash)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        """As the first of sys.meta_path. Another file may come to answer to the name, or a first one."""
        if self._caller(sys._getframe(1)) == "method":
            with self._lock:
                if path is None and (found := module_digest(name, self._search_path)) != "installed":
                    self._loaded.modules.setdefault(name, found)
                for folder in path or set(sys.path) - set(self._search_path):
                    file = Path(folder, name.rpartition(".")[2] + ".py")
                    if not is_library(str(file)) and not file.exists():
                        self._read(str(file))

    def hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        # `import` has a file only for a compiled module.
        path = arguments[1 if event == "import" else 0]
        if not isinstance(path, str | bytes | os.PathLike) and (path is not None or "os." not in event):
            return
        path = str(Path(os.fsdecode(path or ".")).absolute())
        if is_library(path) or path.startswith(_SYSTEM):
            return
        importing = event == "import" or frame.f_globals.get("__name__") in _IMPORTERS
        if (caller := self._caller(frame)) == "library" or (caller == "normlab" and not importing):
            return
        if importing and event.startswith("os."):
            return
        if importing and ".pyc" in Path(path).name:
            with suppress(ValueError):
                # Bytecode is kept by size and whole seconds, so it can outlive an edit. Python now reads the source.
                raise OSError(f"{source_from_cache(path)} is compiled again")
            if not path.endswith(".pyc"):
                return
        with self._lock:
            flags = arguments[2] if event == "open" else os.O_RDONLY
            if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._write(path)
            else:
                self._read(path)

    def _caller(self, frame: FrameType | None) -> Literal["method", "normlab", "library"]:
        """On whose behalf this happens. A library that is being imported acts on its own."""
        while frame is not None:
            file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
            if file.startswith(NORMLAB + os.sep):
                return "normlab"
            if (
                file.startswith(self._homes)
                or module == "__main__"
                or not (file.startswith("<") or is_library(file))
            ):
                return "method"
            if module.startswith(_HOUSEKEEPERS) or (frame.f_code.co_name == "<module>" and file[0] != "<"):
                return "library"
            frame = frame.f_back
        return "library"

    def _read(self, path: str) -> None:
        name, file, loaded = relative(path, self._root), Path(path), self._loaded
        if name in self._outputs:
            return
        self._named.discard(name)
        if (found := digest(file)) is None or file.is_dir():
            loaded.places.setdefault(name, found)
        elif loaded.files.setdefault(name, found) != found or loaded.places.get(name, found) != found:
            loaded.others, loaded.mixed = sorted({*loaded.others, found}), True
        elif file.suffix == ".py":
            self._sources[found] = file.name, (source := file.read_bytes())
            for word in _FILE_NAME.findall(source.decode(errors="replace")):
                self._name(word, file.parent)

    def _name(self, word: str, *folders: Path) -> None:
        """A file that is only named counts too: compiled code opens files unseen, and Path.exists is not heard."""
        bases = [self._root, *(folder for folder in folders if folder.is_dir())]
        for file in (base / os.path.expanduser(word) for base in bases):  # noqa: PTH111
            name = relative(str(file), self._root)
            if name in self._loaded.files or name in self._outputs or os.path.isdir(file):  # noqa: PTH112
                continue
            if found := digest(file):
                self._loaded.files[name] = found
            elif file.suffix:
                self._loaded.places[name] = None
            self._named.add(name)

    def _write(self, path: str) -> None:
        """What a method writes before it reads it, such as a log, is no input."""
        if (name := relative(path, self._root)) in self._named or name not in self._loaded.files:
            self._outputs.add(name)
            self._loaded.files.pop(name, None)
            self._loaded.places.pop(name, None)


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value and "\0" not in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)


@contextmanager
def watching(config: Config) -> Iterator[LoadWatch | None]:
    """The user's modules are imported afresh inside, as a process that has trained before holds their old code."""
    if not has_own_code(config):
        yield None
        return
    _listen()
    search_path, earlier = sys.path.copy(), _take_own_modules()
    importlib.invalidate_caches()
    LOADED.clear()
    LoadWatch.active = watch = LoadWatch(config)
    sys.meta_path.insert(0, watch)
    try:
        yield watch
    finally:
        LoadWatch.active = None
        sys.meta_path.remove(watch)
        _take_own_modules()
        sys.modules.update(earlier)
        sys.path[:] = search_path


def _take_own_modules() -> dict[str, ModuleType]:
    def is_own(name: str, module: ModuleType) -> bool:
        # Not getattr, which lazy modules answer by importing.
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec is None or name.partition(".")[0] in ("torch", "__main__", "__mp_main__"):
            return False
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        return not all(map(is_library, places))

    own = [name for name, module in sys.modules.copy().items() if is_own(name, module)]
    return {name: sys.modules.pop(name) for name in own}


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so one serves all the runs of a process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and LoadWatch.active:
            LoadWatch.active.hear(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)
