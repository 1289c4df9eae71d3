"""Turn what the user typed into overrides that Hydra reads as they were meant."""

import itertools
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException

from normlab.config import GROUPS, search_path
from normlab.config.keys import is_choice, meaning_of
from normlab.config.overrides import key_of, quote
from normlab.errors import ConfigError

MOST_RUNS = 10_000
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def is_for_hydra(override: str) -> bool:
    return override.lstrip("+~").startswith(("hydra.", "hydra/"))


def parse(override: str) -> Override:
    """Hydra's reading of one override. Paths and names are taken as typed unless they are quoted."""
    key, equals, value = override.partition("=")
    if not equals or key.startswith("-"):
        example = f"{key.lstrip('-')}={value or 'VALUE'}"
        raise ConfigError(f"Cannot read {override!r}: settings are written as key=value, like {example}.")
    if key.startswith("~"):
        raise ConfigError(f"{override}: settings cannot be removed; give {key[1:]} another value instead.")
    # A leading + would make Hydra accept a misspelt key.
    key = key if is_for_hydra(key) else key.lstrip("+")
    if (
        meaning_of(key).text
        and value != "null"
        and not re.fullmatch(f"{_QUOTED}(,{_QUOTED})*", value, re.DOTALL)
    ):
        value = quote(value)
    try:
        return _parser().parse_override(f"{key}={value}")
    except HydraException:
        raise ConfigError(
            f"Cannot read {override!r}. Write key=value, or key=a,b to sweep; "
            f"put other text in quotes: \"{key}='...'\"."
        ) from None


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, QuotedString):
        value = value.text
    if key in GROUPS:
        return search_path.choose(key, str(value), search_path.options(key))
    return value.lower() if is_choice(key) and isinstance(value, str) else value


def axes(overrides: Iterable[str]) -> dict[str, list[Any]]:
    """The values of each key: one, or several for a sweep. A later override replaces an earlier one."""
    values = {}
    for text in overrides:
        override = parse(text)
        key = override.key_or_group
        if is_for_hydra(text):
            if override.is_sweep_override():
                raise ConfigError(f"{text}: Hydra's own settings take one value for the whole sweep.")
            # As typed, since Hydra reads it again.
            values[key_of(text)] = [text.partition("=")[2]]
            continue
        if not override.is_sweep_override():
            values[key] = [_plain(key, override.value())]
        elif override.is_choice_sweep() or override.is_range_sweep():
            values[key] = [_plain(key, value) for value in _swept(override, text)]
        else:
            raise ConfigError(f"{text}: list the values to sweep, like {key}=a,b.")
    return values


def _swept(override: Override, text: str) -> list[Any]:
    try:
        # A range may have no end.
        values = list(itertools.islice(override.sweep_iterator(), MOST_RUNS + 1))
    except (ValueError, ArithmeticError, HydraException):
        raise ConfigError(f"{text}: a range takes finite numbers, and a step that is not 0.") from None
    if not values:
        raise ConfigError(f"{text} holds no value.")
    if len(values) > MOST_RUNS:
        raise ConfigError(f"{text} holds too many values; a sweep's limit is {MOST_RUNS:,} runs.")
    return values


def single_values(overrides: Iterable[str]) -> dict[str, Any]:
    values = axes(overrides)
    refuse_several(values)
    return {key: options[0] for key, options in values.items()}


def refuse_several(values: dict[str, list[Any]]) -> None:
    for key, options in values.items():
        if len(options) > 1:
            raise ConfigError(f"{key} has {len(options)} values. Add -m to sweep over them.")
