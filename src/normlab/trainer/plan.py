"""Decide which folder a configuration belongs to, and where in it training starts. Needs no torch."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.config.skips import batch_number
from normlab.data import Batches, Corpus, load_corpus
from normlab.errors import ConfigError, RunError
from normlab.runs import Run
from normlab.runs.folder import SUMMARY
from normlab.runs.handover import continued, hand_over, handover_of
from normlab.runs.identity import run_folder
from normlab.runs.summary import Lineage
from normlab.trainer.limits import check_steps

ENDED = ("finished", "stopped")


@dataclass(frozen=True)
class Plan:
    config: Config
    corpus: Corpus
    path: Path
    parent: Run | None = None
    parent_step: int = 0
    row_offset: int = 0

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.corpus, self.config, self.row_offset)

    @property
    def lineage(self) -> Lineage | None:
        return _lineage(self.config, self.parent, self.parent_step) if self.parent else None


def _lineage(config: Config, parent: Run, step: int) -> Lineage:
    lineage: Lineage = {"run": parent.name, "step": step}
    if config.handover:
        lineage["handover"] = config.handover.model_dump()
    return lineage


def rank() -> int:
    """This process's place under torchrun."""
    return int(os.environ["RANK"]) if ranks() > 1 else 0


def ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def restarts() -> int:
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def make_plan(config: Config, notify: Callable[[str], None], corpus: Corpus | None = None) -> Plan:
    """`corpus` is this configuration's, if the caller has it already."""
    if config.batch_size % (config.accumulate * ranks()):
        raise ConfigError(
            f"batch_size={config.batch_size} is global, so it must be a multiple of "
            f"{ranks()} ranks x accumulate={config.accumulate}."
        )
    # A run that an earlier release began with more steps can still go on.
    if config.tokens or "steps" in map(key_of, config.overrides):
        check_steps(config)
    if config.tokens and config.resume is not None:
        _check_budget(config, Run(config.resume))
    out = Path(config.out).expanduser()
    _check_writable(out)
    corpus = corpus or load_corpus(config, notify)
    if config.resume is None:
        return Plan(config, corpus, run_folder(out, config, corpus.data_hash, None, notify))

    from normlab.runs.resume import changed_settings

    parent = Run(config.resume)
    if parent.summary["data_hash"] != corpus.data_hash:
        raise RunError(
            f"The text differs from the one that {parent.path} trained on (data_hash {corpus.data_hash}, "
            f"not {parent.summary['data_hash']}). Point data.path at the original text; "
            "the built-in text differs between Python versions."
        )
    kept = list(parent.checkpoints)
    if not changed_settings(config, parent) and config.resume_step in (None, *kept[-1:]):
        if config.fresh:
            raise ConfigError("fresh=true starts over, while resume= continues a run. Choose one.")
        if out.resolve() not in (*parent.path.resolve().parents, parent.path.absolute().parent.resolve()):
            raise ConfigError(
                f"out={out} has no effect: with no setting changed, the run resumes in its own folder."
            )
        config = continued(config, handover_of(parent))
        return Plan(config, corpus, parent.path, row_offset=parent.summary.get("row_offset", 0))

    step = config.resume_step or (kept[-1] if kept else 0)
    config = continued(config, hand_over(parent, step, config.steps))
    path = run_folder(out, config, corpus.data_hash, _lineage(config, parent, step), notify)
    # A branch that has begun has checkpoints of its own, so its parent may have been pruned since.
    if config.fresh or not (path / SUMMARY).exists():
        checkpoint_before(parent, step)
    if step >= config.steps:
        raise ConfigError(
            f"A branch from step {step} has no steps left of steps={config.steps}. Raise steps, "
            "or give an earlier resume_step."
        )
    # The branch goes on after the rows that its parent has seen, whatever the two batch sizes.
    seen, inherited = batch_number(step, parent.config["skip_batches"]), parent.config["skip_batches"]
    if past := [number for number in sorted({*inherited} ^ {*config.skip_batches}) if number <= seen]:
        raise ConfigError(
            f"skip_batches differs from the parent's {inherited} at {past[0]}, but a branch from step {step} is "
            "already past that batch. Give an earlier resume_step."
        )
    row_offset = parent.summary.get("row_offset", 0) + seen * (
        parent.config["batch_size"] - config.batch_size
    )
    return Plan(config, corpus, path, parent, step, row_offset)


def _check_budget(config: Config, parent: Run) -> None:
    if parent.summary.get("row_offset") or parent.config["batch_size"] != config.batch_size:
        raise ConfigError(
            "tokens= cannot set the steps of a run whose batch_size changes on the way. Give steps."
        )


def checkpoint_before(parent: Run, step: int) -> int:
    """The checkpoint from which a branch reaches `step` of its parent; 0 stands for the initial weights."""
    if not step:
        raise RunError(f"{parent.path} has no checkpoint to branch from. Name a step with resume_step.")
    before = max((kept for kept in parent.checkpoints if kept <= step), default=0)
    if before < step and parent.last_step < step:
        raise RunError(f"resume_step={step} is past the end of {parent.path}, at step {parent.last_step}.")
    if not before and parent.summary.get("parent"):
        # Its first steps were taken under other settings.
        raise RunError(
            f"{parent.path} is a branch with no checkpoint at or before step {step}. Branch from its own parent, "
            f"or from a kept checkpoint on: {list(parent.checkpoints)}."
        )
    return before


def _check_writable(out: Path) -> None:
    """Before the text is prepared, which can take minutes."""
    existing = next(path for path in (out, *out.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not existing.is_dir():
        raise ConfigError(f"out={out} cannot be written: {existing} is a file. Choose another folder.")
    if not os.access(existing, os.W_OK):
        raise ConfigError(
            f"out={out} cannot be written: no permission for {existing}. Choose another folder."
        )
