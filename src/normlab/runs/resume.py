"""The configuration of a run that goes on, or branches, from another's folder."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from normlab.config import GROUPS, Config, meaning_of, rules, search_path
from normlab.config.compose import cautions, compose, overlaid
from normlab.config.derived import companions
from normlab.config.keys import recorded_by
from normlab.config.overrides import spell
from normlab.errors import ConfigError, Damaged, Refused
from normlab.runs import Run
from normlab.runs.given import recalled


def recorded_config(run: Run, changes: Mapping[str, Any] | None = None) -> Config:
    """A run's own configuration. Settings that its release did not have are at their neutral values."""
    if run.summary.get("source") != "train":
        raise ConfigError(f"{run.path} was recorded from another training loop, so it holds no model.")
    for key, value in run.config.items():
        # normlab records resolved values, and resolving another's ${oc.env:...} would hand them the environment.
        if not isinstance(key, str) or ("${" in repr(value) and not meaning_of(key).text):
            raise Damaged(run.path, f"config.yaml holds {key}: {value!r}, which is not a plain value")
    changes = changes or {}
    replaced = [
        group for group in GROUPS if changes.get(group, run.config.get(group)) != run.config.get(group)
    ]
    switched = {key: value for key, value in changes.items() if value != run.config.get(key)}
    prescribed = {key for _, settings in companions(switched) for key in settings}
    inherited = {
        key: value
        for key, value in run.config.items()
        if meaning_of(key).inherited and key.partition(".")[0] not in replaced and key not in prescribed
    }
    with search_path.offering(recalled(run, apart=changes)):
        config = compose(overlaid(inherited, changes), collapse=True)
    for group, plugin in run.summary.get("plugins", {}).items():
        if group not in replaced and not getattr(config, group).own:
            raise ConfigError(
                f"{run.path} was trained with its author's own {group}={run.config[group]} "
                f"({plugin['target']}), not normlab's. Run this from the folder that holds its configs/."
            )
    inert = rules.inert_keys(config)
    for key, value in changes.items():
        if key in inert or key not in config.flat():
            raise Refused(f"{spell(key, value)} has no effect: {inert.get(key, 'the run does not use it')}.")
    # The settings were inherited, not asked for.
    return config.model_copy(update={"overrides": ()})


def consent(run: Run, trust_remote_code: bool) -> dict[str, bool]:
    """The change that lets a run's model run its own code. A run never hands that down itself."""
    key = "model.trust_remote_code"
    return {key: True} if trust_remote_code and key in run.config else {}


def compose_resumed(asked: Mapping[str, Any]) -> Config:
    run = Run(asked["resume"])
    for key, value in recorded_by(asked).items():
        fixed = meaning_of(key).fixed
        if (fixed is True or (fixed and "." not in key)) and value != run.config.get(key, value):
            raise Refused(
                f"{spell(key, value)} cannot change in a branch: the checkpoint was trained with "
                f"{spell(key, run.config[key])}. Start a new run instead."
            )
    places = {"out": str(Path(os.path.abspath(run.path)).parent)}  # noqa: PTH100
    # A relative path was meant from the folder in which the run began.
    if (text := run.summary.get("data_path")) and Path(text).exists():
        places["data.path"] = text
    config = recorded_config(run, {**places, **asked})
    if config.steps != run.config["steps"] and "warmup" not in asked and 0 < config.warmup < 1:
        # The warm-up keeps its length in steps, or the branch could fall back into it.
        length = config.model_copy(update={"steps": run.config["steps"]}).warmup_steps
        config = config.model_copy(update={"warmup": float(min(length, config.steps))})
    notes = [
        f"Changed from {run.name}: {spell(key, value)}, was {run.config.get(key, 'not set')}."
        for key, value in changed_settings(config, run).items()
    ]
    if config.logger in ("wandb", "all"):
        theirs = {f"wandb.{name}": run.config.get(f"wandb.{name}") for name, _ in config.wandb}
        unasked = [
            spell(k, v) for k, v in theirs.items() if k not in asked and v not in (None, config.flat()[k])
        ]
        if unasked:
            notes.append(
                f"W&B settings are not taken from a run's folder. To log to the same place, add {shlex.join(unasked)}."
            )
    overrides = tuple(spell(key, value) for key, value in asked.items())
    return config.model_copy(update={"overrides": overrides, "notes": (*notes, *cautions(config))})


def changed_settings(config: Config, run: Run) -> dict[str, Any]:
    """What decides the record and is not as the run has it, be it a setting that the run lacks."""
    # A setting with no effect takes today's default, which need not be the recorded one.
    inert = rules.inert_keys(config)
    settings = {key: value for key, value in recorded_by(config.flat()).items() if key not in inert}
    return {
        key: value for key, value in settings.items() if key not in run.config or run.config[key] != value
    }
