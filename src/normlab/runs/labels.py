"""The names under which a run's methods are shown. They say where the recipe has altered a method."""

from collections.abc import Mapping
from typing import Any

from normlab.config import search_path
from normlab.config.overrides import flattened

_ATTENTION_OPTIONS = {
    "attention.qk_norm": "QK-norm",
    "attention.gate": "gated attention",
    "attention.value_residual": "value residual",
    "attention.soft_cap": "capped attention",
}
ALTERED = "altered by recipe"
"""The column that says so in a table of models that have no run."""


def altered(labels: Mapping[str, str], settings: Mapping[str, Any], scales_branches: bool) -> dict[str, str]:
    """For example "Pre-LN (scaled branches, QK-norm)"."""
    changes = alterations(settings, scales_branches)
    return {**labels, "placement": f"{labels['placement']} ({changes})"} if changes else dict(labels)


def alterations(settings: Mapping[str, Any], scales_branches: bool) -> str | None:
    """Only the recipe's: what the user chose has a column of its own."""
    path = search_path.options("recipe").get(settings["recipe"])
    recipe = dict(flattened(search_path.read_yaml(path))) if path else {}
    in_force = {key for key, value in recipe.items() if value and settings.get(key) == value}
    changes = ["scaled branches"] * (scales_branches and "parametrization" in in_force)
    changes += [name for key, name in _ATTENTION_OPTIONS.items() if key in in_force]
    return ", ".join(changes) or None
