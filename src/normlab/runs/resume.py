"""The configuration of a run that goes on, or branches, from another's folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from normlab.config import GROUPS, Config, rules
from normlab.config.compose import compose
from normlab.config.overrides import spell
from normlab.errors import ConfigError, Refused
from normlab.runs import Run
from normlab.runs.identity import deciding_settings

# These shape the weights, act only at initialisation, or decide the targets that the loss is scored on.
_FIXED = {
    *("norm", "placement", "shortcut", "attention", "size", "depth", "width", "heads", "ffn_mult"),
    *("activation", "bias", "positions", "rope_base", "init", "init_std", "embedding_std", "seed"),
    *("data", "tokenizer", "objective", "masking", "mask_rate", "seq_len", "eval.tokens"),
}
_NOT_INHERITED = ("fresh", "resume", "resume_step", "out", "jobs")


def recorded_config(run: Run, changes: Mapping[str, Any] | None = None) -> Config:
    """A run's own configuration. Keys that its release did not have take today's defaults."""
    if run.summary.get("source") != "train":
        raise ConfigError(f"{run.path} was recorded from another training loop, so it holds no model.")
    changes = changes or {}
    replaced = [
        group for group in GROUPS if changes.get(group, run.config.get(group)) != run.config.get(group)
    ]
    inherited = {
        key: value
        for key, value in run.config.items()
        if key not in _NOT_INHERITED and key.partition(".")[0] not in replaced
    }
    config = compose({**inherited, **changes}, collapse=True)
    inert = rules.inert_keys(config)
    for key, value in changes.items():
        if key in inert or key not in config.flat():
            raise Refused(f"{spell(key, value)} has no effect: {inert.get(key, 'the run does not use it')}.")
    return config


def compose_resumed(asked: Mapping[str, Any]) -> Config:
    run = Run(asked["resume"])
    for key, value in deciding_settings(dict(asked)).items():
        if {key, key.partition(".")[0]} & _FIXED and value != run.config.get(key, value):
            raise Refused(
                f"{spell(key, value)} cannot change in a branch: the checkpoint was trained with "
                f"{spell(key, run.config[key])}. Start a new run instead."
            )
    places = {"out": str(Path(os.path.abspath(run.path)).parent)}  # noqa: PTH100
    # A relative path was meant from the folder in which the run began.
    if (text := run.summary.get("data_path")) and Path(text).exists():
        places["data.path"] = text
    config = recorded_config(run, {**places, **asked})
    notes = [
        f"Changed from {run.name}: {spell(key, config.flat()[key])}, was {value}."
        for key, value in deciding_settings(run.config).items()
        if config.flat().get(key, value) != value
    ]
    overrides = tuple(spell(key, value) for key, value in asked.items())
    return config.model_copy(update={"overrides": overrides, "notes": (*notes, *rules.cautions(config))})
