"""What every function does around its work: read its settings, and leave the caller's process as it was."""

import os
import re
import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from normlab.api import leaving_no_trace
from normlab.config import METHOD_GROUPS, Config, meaning_of, search_path
from normlab.config.overrides import quote, spell
from normlab.errors import ConfigError, RunError
from normlab.runs import Run
from normlab.runs.given import give, in_main

Arguments = str | Iterable[str] | Mapping[str, Any]
"""Settings as the command line takes them, or by their keys."""


class Speller:
    """Spells Python's values as overrides. Classes and functions become options until the call ends."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, int], tuple[Any, str]] = {}

    def overrides(self, *arguments: Arguments, sweep: bool = False) -> list[str]:
        """In a sweep, a list gives the values to try."""
        found = []
        for one in arguments:
            if isinstance(one, Mapping):
                found += [self._spelled(key, value, sweep) for key, value in _dotted(one)]
                continue
            for text in [one] if isinstance(one, str) or not isinstance(one, Iterable) else one:
                if not isinstance(text, str):
                    raise ConfigError(f"Settings are keywords, or strings like 'depth=12', and not {text!r}.")
                found.append(text)
        for key, _, value in (text.partition("=") for text in found):
            for word in re.findall(r"\w+", value) if key in METHOD_GROUPS else ():
                if word not in search_path.options(key) and (obj := in_main(word)):
                    self._name_of(key, obj, word)
        return found

    def _spelled(self, key: str, value: Any, sweep: bool) -> str:
        value = _plain(value)
        if isinstance(value, str) and not meaning_of(key).text:
            return f"{key}={value}"
        is_one_list = key == "skip_batches" and isinstance(value, list) and list not in map(type, value)
        if isinstance(value, list) and not is_one_list:
            if sweep and not value:
                raise ConfigError(f"{key}=[] holds no value.")
            if sweep:
                return f"{key}={','.join(self._word(key, one, listed=True) for one in value)}"
            if key in Config.model_fields:
                raise ConfigError(
                    f"{key} takes one value here. normlab.sweep trains a run for each of several."
                )
        return f"{key}={self._word(key, value)}"

    def _word(self, key: str, value: Any, listed: bool = False) -> str:
        if key in METHOD_GROUPS and not isinstance(value, str | None):
            value = self._name_of(key, value)
        entries = value if isinstance(value, list) else [value]
        if not all(isinstance(one, str | int | float | None) for one in entries):
            raise ConfigError(f"{key} takes numbers and text, and not {value!r}.")
        if listed and isinstance(value, str) and meaning_of(key).text:
            # Or the commas between paths would be read as part of one.
            return quote(value)
        return spell(key, value).partition("=")[2]

    def _name_of(self, group: str, obj: Any, name: str | None = None) -> str:
        if (group, id(obj)) not in self._given:
            given = give(group, obj, search_path.options(group), name)
            if not isinstance(given, str):
                search_path.offer(given)
            self._given[group, id(obj)] = obj, given if isinstance(given, str) else given.name
        return self._given[group, id(obj)][1]


@contextmanager
def calling() -> Iterator[Speller]:
    with leaving_no_trace(), search_path.offering([]):
        yield Speller()


def raise_if_unfinished(exit_code: int, errors: Iterable[str | None] = ()) -> None:
    """What a command says by its exit code. A signal was held back while the runs were saved."""
    if exit_code > 128:
        signal.raise_signal(exit_code - 128)
        raise KeyboardInterrupt
    if exit_code:
        headline = "Some runs failed. The others are kept, and the same call trains only the unfinished ones."
        raise RunError("\n".join([headline, *dict.fromkeys(filter(None, errors))]))


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A keyword cannot hold a dot, so `data__path=` and `data={"path": ...}` both stand for data.path."""
    for name, value in settings.items():
        key = prefix + str(name).replace("__", ".")
        yield from _dotted(value, f"{key}.") if isinstance(value, Mapping) else [(key, value)]


def _plain(value: Any) -> Any:
    if isinstance(value, Run):
        value = value.path
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value
