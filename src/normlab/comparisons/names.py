"""The names under which tables and figures show methods: Pre-LN for `placement=pre`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from normlab.comparisons.factors import follows, label, shown
from normlab.config import GROUPS
from normlab.runs import Run

Names = Mapping[tuple[str, str], str]


def display_names(runs: Iterable[Run]) -> Names:
    """By key and value, as the runs recorded them. A setting that is no method has none.

    Where a recipe altered a method in only some of its runs, the name says in which.
    """
    recorded = _recorded(runs)
    # A method's YAML that began as a copy of another may still carry that one's label.
    uses = Counter((key, name) for (key, _), named in recorded.items() for name in set(named.values()))
    return {
        (key, value): _shared_name(key, named)
        + f" ({value})" * any(uses[key, one] > 1 for one in named.values())
        for (key, value), named in recorded.items()
    }


def names_in(runs: Iterable[Run], names: Names) -> Names:
    """For a row about some of the runs that `names` covers: whether a method was altered in these."""
    return {
        (key, value): name + f" ({value})" * names[key, value].endswith(f" ({value})")
        for (key, value), name in display_names(runs).items()
    }


def typed_names(runs: Iterable[Run]) -> Names:
    """The altered methods as they are typed, with what was altered: "pre (scaled branches)"."""
    remarks = {setting: name.removeprefix(plain_name(name)) for setting, name in display_names(runs).items()}
    return {
        (key, value): value + remark
        for (key, value), remark in remarks.items()
        if remark.strip(" ()").lower() not in value
    }


def typed_label(settings: Mapping[str, Any], runs: Iterable[Run]) -> str:
    """For example "placement=pre (scaled branches) depth=6"."""
    names = typed_names(runs)
    return label({key: names.get((key, shown(one)), one) for key, one in settings.items()}, list(settings))


def plain_name(name: str) -> str:
    return re.sub(r" \([^()]*\)$", "", name)


def _recorded(runs: Iterable[Run]) -> dict[tuple[str, str], dict[Run, str]]:
    found: dict[tuple[str, str], dict[Run, str]] = defaultdict(dict)
    for run in runs:
        labels = run.summary.get("labels")
        for key, name in labels.items() if isinstance(labels, dict) else ():
            if name and key in run.config:
                found[key, shown(run.config[key])][run] = str(name)
    return found


def _shared_name(key: str, named: Mapping[Run, str]) -> str:
    """For example "Pre-LN (if recipe=modern: scaled branches)"."""
    names = sorted(set(named.values()))
    plain = plain_name(names[0])
    if len(names) == 1 or {*map(plain_name, names)} != {plain}:
        return " or ".join(names)
    table = [{**run.config, key: name} for run, name in named.items()]
    cause = _cause(table, key)

    def where(name: str) -> str:
        values = sorted({shown(row.get(cause or key)) for row in table if row[key] == name})
        return f"if {cause}={','.join(values)}" if cause else "in some runs"

    altered = (f"{where(name)}: {name[len(plain) + 2 : -1]}" for name in names if name != plain)
    return f"{plain} ({'; '.join(altered)})"


def _cause(table: Sequence[dict[str, Any]], key: str) -> str | None:
    """The group of settings, such as the recipe, whose choice decides the key."""
    choices = sorted((group for group in GROUPS if group != key), key=lambda group: group != "recipe")
    return next((group for group in choices if follows(table, key, [group])), None)


def display_label(settings: Mapping[str, Any], keys: Iterable[str], names: Names) -> str:
    """For example "Pre-LN, depth=6"."""
    values = ((key, shown(settings[key])) for key in keys if settings.get(key) is not None)
    return ", ".join(names.get((key, value), f"{key}={value}") for key, value in values)
