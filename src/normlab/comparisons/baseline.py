"""The groups that `--baseline KEY=VALUE` names, and the one of them that each other group is held against."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from normlab.comparisons.factors import SEED, frozen, label, shown
from normlab.comparisons.groups import Group
from normlab.comparisons.names import Names, plain_name
from normlab.errors import ConfigError
from normlab.runs.private import shareable_settings


def baseline_settings(
    terms: Sequence[str], table: Sequence[Mapping[str, Any]], names: Names
) -> dict[str, Any]:
    """The terms as settings that some of the table's rows have. A value may be spelled as its display name."""
    settings: dict[str, Any] = {}
    for term in terms:
        key, equals, typed = (part.strip() for part in term.partition("="))
        if not equals or key in settings or key == SEED:
            raise ConfigError(
                f"--baseline {term}: a baseline is one value for each of some settings other than the seed, "
                "as in --baseline placement=pre --baseline depth=6."
            )
        values = {shown(row[key]): row[key] for row in table if key in row}
        if not values:
            raise ConfigError(f"--baseline {term}: the runs have no setting {key}.")
        hidden = shareable_settings({key: typed})[key]
        found = [text for text in values if text in (typed, hidden)] or [
            text
            for text in values
            if any(_is_spelled(one, typed) for one in (text, *_spellings(names.get((key, text), text))))
        ]
        if not found:
            raise ConfigError(
                f"--baseline {term}: the runs have {key}={', '.join(values)}. Give one of these, and repeat "
                "--baseline to name another setting."
            )
        settings[key] = values[found[0]]
    matching = sum(matches(row, settings) for row in table)
    if settings and matching in (0, len(table)):
        which = "Every run has" if matching else "No run has"
        raise ConfigError(f"{which} {label(settings, list(settings))}, so it cannot be a baseline.")
    return settings


def matches(settings: Mapping[str, Any], baseline: Mapping[str, Any]) -> bool:
    return all(frozen(settings.get(key)) == frozen(value) for key, value in baseline.items())


def nearest(group: Group, candidates: list[Group], keys: Sequence[str]) -> list[Group]:
    """The candidates that agree with the group in the most keys."""
    agreeing = [sum(matches(one.settings, {key: group.settings[key]}) for key in keys) for one in candidates]
    most = max(agreeing)
    return [one for one, count in zip(candidates, agreeing, strict=True) if count == most]


def _spellings(name: str) -> tuple[str, str]:
    return name, plain_name(name)


def _is_spelled(text: str, typed: str) -> bool:
    with suppress(ValueError):
        return float(text) == float(typed)
    return text.lower() == typed.lower()
