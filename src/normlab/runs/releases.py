"""What lets a run outlive the release that made it."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from normlab.config import METHOD_GROUPS
from normlab.config.keys import NEUTRAL, meaning_of
from normlab.runs.labels import altered
from normlab.runs.summary import Summary

# Raise it when a change makes the same settings and text give another record. Every run is then trained anew.
NUMERICS = 1

_NORMED_STREAMS = (
    "post",
    "deep",
    "admin",
    "keel",
    "resi_dual",
    "mixln",
    "hybridnorm",
    "spannorm",
    "siamesenorm",
)


def code_hash_of(numerics: int, plugins: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps([numerics, plugins], sort_keys=True).encode()).hexdigest()[:16]


def migrate(config: dict[str, Any], summary: Summary) -> None:
    """Bring what was read from an earlier release's folder up to date. The files stay as they are."""
    if summary.get("source") != "train":
        return
    for key, value in NEUTRAL.items():
        # Only the run of our own model has a placement.
        if "placement" in config or not meaning_of(key).of_our_model:
            config.setdefault(key, value)
    tables = summary.get("history") or ["drop_loss_delta"] * bool(config.get("probe.drop_layers"))
    if "drop_loss_delta" in tables and "drop_loss_error" not in tables:
        # Release 0.1 dropped layers on a few dozen targets, so that noise decided this finding.
        summary["findings"] = [
            one
            for one in summary["findings"]
            if not (isinstance(one, dict) and one.get("kind") == "idle_layers")
        ]
    if _is_of_first_release(summary):
        labels = {group: _shipped_labels(group).get(str(config.get(group))) for group in METHOD_GROUPS}
        summary.setdefault(
            "labels", {group: label or str(config.get(group)) for group, label in labels.items()}
        )
        summary["numerics"] = 1
    if (
        "scales_branches" not in summary
        and config["recipe"] != "classic"
        and "placement" in summary.get("labels", {})
    ):
        summary["scales_branches"] = _scaled_branches(config, summary)
        summary["labels"] = altered(summary["labels"], config, summary["scales_branches"])
    if isinstance(summary.get("labels"), dict):
        for group in METHOD_GROUPS:
            if group not in summary["labels"] and config.get(group) == NEUTRAL.get(group, ""):
                summary["labels"][group] = _shipped_labels(group)[NEUTRAL[group]]


def _scaled_branches(config: Mapping[str, Any], summary: Summary) -> bool:
    """Release 0.1 did not record it. For a placement of the user's own under stream_aware, it cannot be known."""
    if config["parametrization"] != "stream_aware":
        return config["parametrization"] in ("completep", "depth_mup")
    is_normed = config.get("placement") in _NORMED_STREAMS and config.get("norm") != "none"
    return not is_normed and "placement" not in summary.get("plugins", {})


def last_setting(summary: Summary) -> str | None:
    """The key with which the run's config.yaml ends, if that is known."""
    return "experiment" if _is_of_first_release(summary) else str(summary.get("last_setting") or "") or None


def _is_of_first_release(summary: Summary) -> bool:
    return summary.get("source") == "train" and "last_setting" not in summary


@cache
def _shipped_labels(group: str) -> dict[str, str]:
    from normlab.config.search_path import shipped

    return {
        name: yaml.safe_load(path.read_bytes())["about"]["label"] for name, path in shipped(group).items()
    }
