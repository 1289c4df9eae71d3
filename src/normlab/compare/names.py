"""The names under which tables and figures show methods: Pre-LN for `placement=pre`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from normlab.compare.factors import shown
from normlab.runs import Run

Names = Mapping[tuple[str, str], str]


def display_names(runs: Iterable[Run]) -> Names:
    """By key and value, as the runs recorded them. A setting that is no method has none."""
    names = {
        (key, shown(run.config[key])): str(name)
        for run in runs
        if isinstance(labels := run.summary.get("labels"), dict)
        for key, name in labels.items()
        if name and key in run.config
    }
    # A method's YAML that began as a copy of another may still carry that one's label.
    uses = Counter((key, name) for (key, _), name in names.items())
    return {
        (key, value): name if uses[key, name] == 1 else f"{name} ({value})"
        for (key, value), name in names.items()
    }


def display_label(settings: Mapping[str, Any], keys: Iterable[str], names: Names) -> str:
    """For example "Pre-LN, depth=6"."""
    values = ((key, shown(settings[key])) for key in keys if settings.get(key) is not None)
    return ", ".join(names.get((key, value), f"{key}={value}") for key, value in values)
