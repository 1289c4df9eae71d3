"""Run one configuration: find its folder, then report it, go on with it or start it."""

import contextlib
import shutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.errors import NormlabError, RunError
from normlab.loggers import fill_mirrors
from normlab.loggers.console import Listener
from normlab.runs import Run, RunWriter
from normlab.runs import folder as names
from normlab.train.plan import ENDED, Plan, make_plan, rank, ranks, restarts
from normlab.train.stop import StopRequest
from normlab.train.summary import judge_again


@dataclass(frozen=True)
class Launched:
    path: Path
    trained: bool
    """False when the run had already ended."""


def launch(config: Config, listener: Listener | None = None, stop: StopRequest | None = None) -> Launched:
    """Divergence is a result and returns normally. A crash is recorded in the folder and raised."""
    listener = listener or Listener()
    return launch_plan(make_plan(config, listener.note), listener, stop or StopRequest())


def launch_plan(plan: Plan, listener: Listener, stop: StopRequest) -> Launched:
    config = plan.config
    if rank() > 0:
        from normlab.train.run import train

        return Launched(plan.path, train(plan, None, None, listener, stop))

    with RunWriter(plan.path) as writer:
        # A run that torchrun has restarted after a failure has started over already.
        if config.fresh and not restarts() and (plan.path / names.SUMMARY).exists():
            listener.note(f"The earlier run is kept in {writer.set_aside()}")
        existing = writer.existing()
        if existing and existing.summary["status"] in ENDED:
            bring_up_to_date(writer, config, listener.note)
            if ranks() == 1:
                return Launched(plan.path, trained=False)
        return Launched(plan.path, _train_or_record_crash(plan, writer, existing, listener, stop))


def bring_up_to_date(writer: RunWriter, config: Config, notify: Callable[[str], None]) -> None:
    """Give a run that has ended the command's thresholds, and the loggers that it lacks."""
    if judge_again(writer, Run(writer.path), config):
        notify(
            "The judge.* thresholds differ from the recorded ones, so the run was judged again, not retrained."
        )
        for receipt in writer.path.glob(".*-complete"):
            receipt.unlink()
    # What the command or its sweep names. A default must not replace what the run has on record.
    named = {*map(key_of, config.overrides), "wandb.group"}
    place = {f"wandb.{name}": value for name, value in config.wandb if value and f"wandb.{name}" in named}
    fill_mirrors(writer.path, config.logger, notify, place)


def _train_or_record_crash(
    plan: Plan, writer: RunWriter, existing: Run | None, listener: Listener, stop: StopRequest
) -> bool:
    from normlab.train.run import train

    try:
        return train(plan, writer, existing, listener, stop)
    except Exception as error:
        if isinstance(error, NormlabError) and existing is None and not _has_steps(plan.path):
            # Bad configuration is not a run.
            shutil.rmtree(plan.path, ignore_errors=True)
        elif writer.summary or (existing and not isinstance(error, NormlabError)):
            # On a full disk this fails too, and the run then reads as interrupted.
            with contextlib.suppress(OSError, RunError):
                writer.summary = Run(plan.path).summary
                writer.crash(traceback.format_exc())
        if isinstance(error, OSError) and error.errno in names.OUT_OF_SPACE:
            raise RunError(
                f"Cannot write {plan.path}: {error.strerror}. Free some space; the same command then goes on."
            ) from error
        raise


def _has_steps(path: Path) -> bool:
    return (path / names.SUMMARY).exists() and Run(path).last_step > 0
