"""Where configs and experiments lie: those that ship with normlab, and the user's own."""

import difflib
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from functools import cache, wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from normlab.config import METHOD_GROUPS
from normlab.config.method import About, FrozenCode
from normlab.errors import ConfigError, DataError
from normlab.reading.text import TextFile

Key = TypeVar("Key")
Value = TypeVar("Value")

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parents[1]
CONFIGS = ROOT / "configs"


_remembered: ContextVar[dict[Any, Any] | None] = ContextVar("remembered", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """For the cells of one grid. At other times a user's files may have been edited, so they are read again."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def remembered(read: Callable[[Key], Value]) -> Callable[[Key], Value]:
    @wraps(read)
    def recall(key: Key) -> Value:
        if (known := _remembered.get()) is None:
            return read(key)
        if (read, key) not in known:
            known[read, key] = read(key)
        value: Value = known[read, key]
        return value

    return recall


class GivenMethod(NamedTuple):
    """An option that has no file, as it was given from Python."""

    group: str
    name: str
    content: dict[str, Any]
    code: FrozenCode | None

    @property
    def path(self) -> Path:
        version = hashlib.sha256(ascii(self.content).encode()).hexdigest()[:16]
        return Path("<python>", version, self.group, f"{self.name}.yaml")


_offered: ContextVar[tuple[GivenMethod, ...]] = ContextVar("offered", default=())


@contextmanager
def offering(methods: Iterable[GivenMethod]) -> Iterator[None]:
    """Inside, these are options too, and so are those that `offer` adds."""
    token = _offered.set((*_offered.get(), *methods))
    try:
        # What was remembered may be about another version under the same name.
        with reading_once() if _offered.get() and _remembered.get() is not None else nullcontext():
            yield
    finally:
        _offered.reset(token)


def offer(method: GivenMethod) -> None:
    _offered.set((*_offered.get(), method))


def given(path: Path) -> GivenMethod | None:
    return next(
        (method for method in _offered.get() if method.name == path.stem and method.path == path), None
    )


def given_code(target: str) -> FrozenCode | None:
    return next((method.code for method in _offered.get() if method.content["_target_"] == target), None)


def modified(path: Path) -> int:
    return 0 if given(path) else path.stat().st_mtime_ns


@remembered
def options(group: str) -> dict[str, Path]:
    """The YAML files of a config group by name. One in ./configs replaces a shipped one of its name."""
    found = shipped(group).copy()
    for name, own in ({} if Path.cwd() == ROOT else _yaml_files(Path.cwd() / "configs" / group)).items():
        if name not in found or own.read_bytes() != found[name].read_bytes():
            found[name] = own
    return found | {method.name: method.path for method in _offered.get() if method.group == group}


@cache
def shipped(group: str) -> dict[str, Path]:
    return _yaml_files(CONFIGS / group)


def experiments() -> dict[str, Path]:
    """The experiment files by name. One in ./experiments replaces a shipped one of its name."""
    return _yaml_files(ROOT / "experiments") | _yaml_files(Path.cwd() / "experiments")


def _yaml_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for pattern in ("*.yml", "*.yaml") for path in sorted(folder.glob(pattern))}


def choose(key: str, typed: str, names: Iterable[str]) -> str:
    """The name that the user meant, whatever its letter case."""
    names = sorted(names)
    if typed in names:
        return typed
    for name in names:
        if name.lower() == typed.lower():
            return name
    own = f"\nYour own are read from ./configs/{key}/." * (key in METHOD_GROUPS)
    raise ConfigError(
        f"{key}={typed} is unknown.{suggestion(typed, names)}\nChoices: {', '.join(names)}.{own}"
    )


def suggestion(typed: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(typed.lower(), list(names), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def about(content: dict[str, Any], path: Path) -> About:
    """The `about` block of the method whose file is `path`."""
    try:
        return About.model_validate(content.get("about") or {})
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigError(
            f"{path}: {'.'.join(map(str, ['about', *problem['loc']]))}: {problem['msg']}."
        ) from None


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML mapping as OmegaConf reads it (1e-3 is a number), with interpolations left in place."""
    if method := given(path):
        return deepcopy(method.content)
    try:
        node = OmegaConf.create("".join(TextFile(path).blocks()))
    except DataError as error:
        raise ConfigError(str(error)) from None
    except (OSError, RecursionError, AssertionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"{path} cannot be read: {error or 'it holds no mapping'}") from None
    if not isinstance(node, DictConfig):
        raise ConfigError(f"{path} should hold `key: value` lines.")
    content = OmegaConf.to_container(node)
    assert isinstance(content, dict)
    return {str(key): value for key, value in content.items()}
