"""`normlab explain --try`: train a run's suggestions, and rank them by what happened."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normlab.comparisons import ending
from normlab.config import Config, meaning_of
from normlab.config.compose import compose
from normlab.config.overrides import command, spell
from normlab.data import load_corpus
from normlab.errors import ConfigError, RunError
from normlab.judge import Explanation, Suggestion
from normlab.judge.record import number
from normlab.runs import Run
from normlab.runs.resume import compose_resumed, recorded_config

# The losses of two runs that differ in these are not taken on the same targets.
_OTHER_TARGETS = ("mask_rate", "seq_len", "eval.tokens")


@dataclass(frozen=True)
class TriedSuggestion:
    suggestion: Suggestion
    config: Config

    @property
    def start(self) -> str:
        return f"a branch from step {self.config.resume_step}" if self.config.resume else "a new run"


def plan_trials(run: Run, explanation: Explanation, execution: Mapping[str, Any]) -> list[TriedSuggestion]:
    """`execution` are the user's settings for where and how the trials run, and their thresholds."""
    _check(run, execution)
    suggestions = [one for one in explanation.suggestions if one.changes]
    if not suggestions:
        return []
    # The folder may be someone else's, so it decides neither where the trials are written nor where they are logged.
    places: dict[str, Any] = {"out": str(Path(os.path.abspath(run.path)).parent), "logger": "none"}  # noqa: PTH100
    if isinstance(text := run.summary.get("data_path"), str) and Path(text).exists():
        places["data.path"] = text
    places |= execution
    if load_corpus(recorded_config(run, places)).data_hash != run.summary.get("data_hash"):
        raise RunError(
            f"The text is not the one that {run.path} trained on, so the losses could not be compared. Add "
            "data.path= with the original text; the built-in text differs between Python versions."
        )
    return [TriedSuggestion(one, _config(run, one, explanation.trouble_since, places)) for one in suggestions]


def _check(run: Run, execution: Mapping[str, Any]) -> None:
    if run.is_log or run.summary.get("source") != "train":
        origin = (
            "is another tool's log"
            if run.is_log
            else "was recorded by normlab.Probe in your own training loop"
        )
        raise ConfigError(
            f"--try cannot train {run.path}: it {origin}, so normlab has neither its model nor its data. "
            "Make the suggested changes in the code that trained it."
        )
    if run.summary["status"] == "running":
        raise RunError(f"{run.path} is still training. Wait for it, or stop it, before you use --try.")
    for key, value in execution.items():
        if meaning_of(key).decides == "record" or key in ("resume", "resume_step", "experiment"):
            raise ConfigError(
                f"{spell(key, value)} would change what is trained. --try takes only thresholds, and settings "
                "for where and how the trials run, such as out, data.path, device, jobs and logger."
            )


def _config(run: Run, suggestion: Suggestion, since: int, places: Mapping[str, Any]) -> Config:
    changes = suggestion.changes
    # A branch inherits all that its parent did up to its start, and a schedule's past cannot be changed.
    since = min([since, *(set(changes.get("skip_batches", ())) - set(run.config["skip_batches"]))])
    step = max((step for step in run.checkpoints if step < since), default=0)
    if step and not any(meaning_of(key).fixed is True or key in ("warmup", "steps") for key in changes):
        return compose_resumed({"resume": str(run.path), "resume_step": step, **changes, **places})
    if suggestion.settings is None:
        raise RunError(f"{run.path} does not record its settings in full, so it cannot be trained again.")
    own = {key: value for key, value in suggestion.settings.items() if not key.startswith("wandb.")}
    return compose(own | dict(places), collapse=True)


def ranking(run: Run, outcome: str, tried: Mapping[Path, TriedSuggestion]) -> list[str]:
    """A table of the trials, at their folders, and the original, best first. Then the command of the best."""
    runs = {Run(path): trial for path, trial in tried.items()}
    before = _loss(run)

    def gain(other: Run) -> float | None:
        loss, is_comparable = (
            _loss(other),
            all(other.config[key] == run.config[key] for key in _OTHER_TARGETS),
        )
        return before - loss if loss is not None and before is not None and is_comparable else None

    def against_the_floor(other: Run) -> float:
        loss, floor = _loss(other), number(other.summary.get("floor_loss"))
        return math.inf if loss is None or floor is None else loss - floor

    ranked = sorted([run, *runs], key=against_the_floor)
    rows = [["", "Change", "Trained as", "Outcome", "Validation loss", "Difference"]]
    for rank, one in enumerate(ranked, 1):
        trial, loss, gained = runs.get(one), _loss(one), gain(one)
        rows.append(
            [
                str(rank),
                trial.suggestion.title if trial else "none",
                trial.start if trial else "the original",
                ending(one) if trial or one.summary["status"] not in ("finished", "stopped") else outcome,
                "-" if loss is None else f"{loss:.3f}",
                f"{-gained:+.3f}" if trial and gained is not None else "-",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if before is None:
        lines.append("The original has no final validation loss, so no difference is given.")
    if any(gain(one) is None and None not in (before, _loss(one)) for one in runs):
        lines.append(
            "A run with other validation targets has no difference, and is ranked by its distance to its floor."
        )
    lines += [
        f"Rank {rank} took {one.last_step} steps, against the original's {run.last_step}."
        for rank, one in enumerate(ranked, 1)
        if one.last_step > run.last_step and before is not None
    ]
    if (best := ranked[0]) is run:
        return [*lines, "", "No suggestion did better than the original."]
    return [
        *lines,
        "",
        f"The best of them, on this one seed, is in {best.path}",
        command(runs[best].config.overrides),
    ]


def _loss(run: Run) -> float | None:
    """A run that was cut off has no final loss."""
    return number(run.summary.get("val_loss")) if run.summary["status"] in ("finished", "stopped") else None
