"""The user's own methods, as far as they are known before any of their code runs."""

import hashlib
import importlib.util
import re
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from normlab.config import Config, Method

NORMLAB = str(Path(__file__).parents[1])
_ZIPPED_STDLIB = [entry for entry in sys.path if Path(entry).match("python3*.zip")]
_LIBRARIES = (NORMLAB, sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *_ZIPPED_STDLIB)


@dataclass(frozen=True)
class Plugin:
    target: str
    hash: str
    sources: dict[str, bytes]
    """The module that the target names and its packages, by their paths from the folder on sys.path."""
    home: Path | None
    """The file or folder of the target's top-level module."""


def plugins_of(config: Config) -> dict[str, Plugin]:
    return {method.group: _plugin(method) for method in config.methods if method.own}


def has_own_code(config: Config) -> bool:
    return any(method.own and _package(method) not in ("normlab", "torch") for method in config.methods)


@cache
def is_library(path: str) -> bool:
    file = Path(path)
    installed = "site-packages" in file.parts or "dist-packages" in file.parts
    return installed or any(map(file.is_relative_to, _LIBRARIES))


def _package(method: Method) -> str:
    """Empty for frozen code, which is imported from nowhere."""
    return "" if method.code else re.split(r"[.:]", method.target)[0]


def _plugin(method: Method) -> Plugin:
    home, sources = _home(_package(method)), {}
    names = re.split(r"[.:]", method.target)
    for length in range(1, len(names) + 1) if home else ():
        for name in ("/".join(names[:length]) + ending for ending in (".py", "/__init__.py")):
            if home and (home.parent / name).is_file():
                sources[name] = (home.parent / name).read_bytes()
    if method.code:
        sources[f"{method.name}.py"] = method.code.source.encode(errors="backslashreplace")
    traits = method.about.optimizer.model_dump_json(exclude_defaults=True, exclude={"rate_scale"})
    parts = [method.target, traits, *(hashlib.sha256(source).hexdigest() for source in sources.values())]
    # An installed package is not watched, so it counts whole.
    content = "\0".join(parts + ([_whole(home)] if home and is_library(str(home)) else []))
    return Plugin(method.target, hashlib.sha256(content.encode()).hexdigest()[:16], sources, home)


def _home(package: str) -> Path | None:
    """Nothing is run to find it."""
    if package in ("normlab", "torch") or not package.isidentifier():
        return None
    spec = sys.modules[package].__spec__ if package in sys.modules else importlib.util.find_spec(package)
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))) if spec else None


@cache
def _whole(package: Path) -> str:
    """Read once for all the cells of a sweep."""
    total = hashlib.sha256()
    for path in sorted([package, *package.rglob("*")]):
        if path.is_file() and "__pycache__" not in path.parts:
            total.update(path.read_bytes())
    return total.hexdigest()
