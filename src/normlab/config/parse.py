"""Turn what the user typed into overrides that Hydra reads as they were meant."""

import json
import math
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import ChoiceSweep, Override, QuotedString
from hydra.errors import HydraException

from normlab.config import GROUPS, search_path
from normlab.config.keys import is_choice, meaning_of
from normlab.config.overrides import key_of, quote
from normlab.errors import ConfigError

MOST_RUNS = 10_000
_NO_RANGE = "a range takes finite numbers, and a step that is not 0"
_FARTHEST = 1e300
# Hydra's parser takes a time that grows with the square of a list's length, or of a row of backslashes.
_LONGEST_NESTED = 4096
_WHOLE_LIST = r"\[ *(?:0|[1-9][0-9]{0,17}+)(?: *, *(?:0|[1-9][0-9]{0,17}+))*+ *\]"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""


@cache
def _parser() -> OverridesParser:
    functions = create_functions()
    functions.functions["range"] = _range
    return OverridesParser(functions)


def _range(start: float, stop: float | None = None, step: float = 1) -> ChoiceSweep:
    """The values as they would be typed. Hydra's own range adds up rounding errors, and sorts to other values."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not (step and math.isfinite(start) and math.isfinite(step)) or math.isnan(stop):
        raise ValueError(_NO_RANGE)
    # A range without an end has too many values.
    ends = start, min(max(stop, -_FARTHEST), _FARTHEST), step
    first, last, stride = (Fraction(repr(end)) for end in ends)
    kind = int if all(isinstance(end, int) for end in ends) else float
    count = min(math.ceil((last - first) / stride), MOST_RUNS + 1)
    return ChoiceSweep(list=[kind(first + index * stride) for index in range(count)])


def is_for_hydra(override: str) -> bool:
    return override.lstrip("+~").startswith(("hydra.", "hydra/"))


@lru_cache(maxsize=4096)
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
    if len(value) > _LONGEST_NESTED and re.search(r"[\[{\\]", value):
        raise ConfigError(
            f"The value of {key} has {len(value):,} characters. With brackets or backslashes in it, the limit is "
            f"{_LONGEST_NESTED:,}, except for skip_batches=[1,2,...]."
        )
    if (
        meaning_of(key).text
        and value != "null"
        and not re.fullmatch(f"{_QUOTED}(,{_QUOTED})*", value, re.DOTALL)
    ):
        value = quote(value)
    elif key == "model.id" and value != "null" and not re.match("['\"]", value):
        # Hydra's plain words have no ~ and only ASCII letters. Commas still make a sweep.
        value = ",".join(map(quote, value.split(",")))
    try:
        return _parser().parse_override(f"{key}={value}")
    except (HydraException, RecursionError) as error:
        if _NO_RANGE in str(error):
            raise ConfigError(f"{override}: {_NO_RANGE}.") from None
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
        name, _, value = text.partition("=")
        if name.lstrip("+") == "skip_batches" and re.fullmatch(f"{_WHOLE_LIST}(,{_WHOLE_LIST})*", value):
            values["skip_batches"] = json.loads(f"[{value}]")
            continue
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
        elif override.is_choice_sweep():
            values[key] = [_plain(key, value) for value in _swept(override, text)]
        else:
            raise ConfigError(f"{text}: list the values to sweep, like {key}=a,b.")
    return values


def _swept(override: Override, text: str) -> list[Any]:
    values = list(override.sweep_iterator())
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
            as_list = f" For one run, write {key}=[{options[0]},{options[1]},...]." * (key == "skip_batches")
            raise ConfigError(f"{key} has {len(options)} values. Add -m to sweep over them.{as_list}")
