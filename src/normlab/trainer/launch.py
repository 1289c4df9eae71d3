"""Run one configuration: find its folder, then report it, go on with it or start it."""

import contextlib
import os
import shutil
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.errors import NormlabError, RunError
from normlab.loggers import fill_mirrors
from normlab.loggers.console import Listener
from normlab.runs import Run, RunWriter
from normlab.runs import folder as names
from normlab.runs.history import table_paths
from normlab.runs.releases import NUMERICS
from normlab.runs.watch import LoadWatch, watching
from normlab.trainer import limits
from normlab.trainer.plan import ENDED, Plan, make_plan, rank, ranks, restarts
from normlab.trainer.stop import StopRequest
from normlab.trainer.summary import judge_again


@dataclass(frozen=True)
class Launched:
    path: Path
    trained: bool
    """False when the run had already ended."""


def launch(config: Config, listener: Listener | None = None, stop: StopRequest | None = None) -> Launched:
    """Divergence is a result and returns normally. A crash is recorded in the folder and raised."""
    listener, stop = listener or Listener(), stop or StopRequest()
    if ranks() == 1:
        return launch_plan(make_plan(config, listener.note), listener, stop)
    from normlab.trainer.machine import choose_device
    from normlab.trainer.rank_failure import ending_together
    from normlab.trainer.world import World

    # Before the ranks meet, as one of them may take minutes to prepare the text.
    plan = make_plan(config, listener.note)
    writer = RunWriter(plan.path)
    with ending_together(World.join(choose_device(config)), lambda report: _record_crash(writer, report)):
        return launch_plan(plan, listener, stop, writer)


def launch_plan(
    plan: Plan, listener: Listener, stop: StopRequest, writer: RunWriter | None = None
) -> Launched:
    with watching(plan.config):
        return _open(plan, listener, stop, writer)


def _open(plan: Plan, listener: Listener, stop: StopRequest, writer: RunWriter | None) -> Launched:
    # A text that is too short is refused before any folder is touched.
    config, _ = plan.config, plan.batches
    # With several ranks, all must come to the same decision, and only the first sees the folder.
    if config.fresh or ranks() > 1 or not _has_ended(plan.path):
        from normlab.trainer.machine import gpu_memory

        limits.check_memory(config, plan.corpus.vocab_size, gpu_memory(config), listener.note)
    if rank() > 0:
        from normlab.trainer.run import train

        return Launched(plan.path, train(plan, None, None, listener, stop))

    with _naming_failed_writes(plan.path), writer or RunWriter(plan.path) as writer:
        # A run that torchrun has restarted after a failure has started over already.
        if config.fresh and not restarts() and not writer.is_empty:
            listener.note(f"The earlier run is kept in {writer.set_aside()}")
        existing = writer.existing()
        if existing is None and _holds_work(plan):
            listener.note(
                f"{plan.path / names.SUMMARY} is missing, so the run resumes as if it had been killed."
            )
            existing = Run.without_summary(plan.path, config.flat(), numerics=NUMERICS, parent=plan.lineage)
        if existing and existing.summary["status"] in ENDED:
            bring_up_to_date(writer, config, listener.note)
            if ranks() == 1:
                return Launched(plan.path, trained=False)
        return Launched(plan.path, _train_or_record_crash(plan, writer, existing, listener, stop))


def bring_up_to_date(writer: RunWriter, config: Config, notify: Callable[[str], None]) -> None:
    """Give a run that has ended the command's thresholds, and the loggers that it lacks."""
    run = Run(writer.path)
    _ = run.tables
    if judge_again(writer, run, config):
        notify(
            "The judge.* thresholds differ from the recorded ones, so the run was judged again, not retrained."
        )
        for receipt in writer.path.glob(".*-complete"):
            receipt.unlink()
    # A default must not replace what the run has on record. But the folder may be someone else's, so it never
    # chooses the account, and under resume= not the project or group either.
    named = {*map(key_of, config.overrides), "wandb.group"}
    place = {
        f"wandb.{name}": value
        for name, value in config.wandb
        if config.resume or name == "entity" or (value and f"wandb.{name}" in named)
    }
    fill_mirrors(writer.path, config.logger, notify, place)


def _train_or_record_crash(
    plan: Plan, writer: RunWriter, existing: Run | None, listener: Listener, stop: StopRequest
) -> bool:
    from normlab.trainer.run import train

    watch = LoadWatch.active
    try:
        if watch:
            if existing and existing.checkpoints:
                watch.follow(existing, in_place=True)
            elif plan.parent:
                watch.follow(plan.parent, in_place=False)
            if existing is None:
                watch.record(writer)
        return train(plan, writer, existing, listener, stop)
    except Exception as error:
        if isinstance(error, NormlabError) and existing is None and not writer.has_steps:
            # Bad configuration is not a run.
            shutil.rmtree(plan.path, ignore_errors=True)
        elif writer.summary or (existing and not isinstance(error, NormlabError)):
            if writer.summary and watch:
                with contextlib.suppress(OSError, RunError):
                    watch.record(writer)
            writer.summary = writer.summary or (existing.summary | {"status": "running"} if existing else {})
            _record_crash(writer, traceback.format_exc())
        if writer.summary and not (plan.path / names.SUMMARY).exists() and writer.has_steps:
            raise RunError(
                f"{plan.path} was removed during the run. The same command starts it again."
            ) from error
        raise


def _record_crash(writer: RunWriter, report: str) -> None:
    # On a full disk this fails too, and the run then reads as interrupted.
    with contextlib.suppress(OSError, RunError):
        if writer.summary and writer.summary["status"] not in (*ENDED, "crashed"):
            writer.summary = Run(writer.path).summary
            writer.crash(report)


def _has_ended(folder: Path) -> bool:
    return (folder / names.SUMMARY).exists() and Run(folder).summary["status"] in ENDED


def _holds_work(plan: Plan) -> bool:
    """Whether a folder without a summary holds more than a run, or a branch, that was killed as it began."""
    inherited = {plan.parent.checkpoints.get(plan.parent_step, Path()).name} if plan.parent else set()
    own = {path.name for path in (plan.path / names.CHECKPOINTS).glob("step-*.pt")} - inherited
    return bool(own or (table_paths(plan.path, None) and not plan.parent))


@contextlib.contextmanager
def _naming_failed_writes(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        file = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else None
        if error.errno in names.OUT_OF_SPACE:
            remedy = "Free some space; the same command then resumes the run."
        elif error.errno in names.DISK_FAILURES or (file and file.is_relative_to(folder)):
            remedy = "Fix that, and the same command resumes the run; fresh=true starts over."
        else:
            raise
        raise RunError(f"Cannot write {file or folder}: {error.strerror}. {remedy}") from error
