"""How a branch with other `steps` than its parent takes over the parent's schedules without a jump."""

from collections.abc import Mapping

from pydantic import ValidationError

from normlab.config import Config
from normlab.config.schema import Handover
from normlab.errors import Damaged
from normlab.runs.reader import Run


def handover_of(run: Run) -> Handover | None:
    parent = run.summary.get("parent")
    try:
        recorded = parent.get("handover") if isinstance(parent, Mapping) else None
        return None if recorded is None else Handover.model_validate(recorded)
    except ValidationError:
        raise Damaged(run.path, "summary.json has no valid parent.handover") from None


def hand_over(parent: Run, step: int, steps: int) -> Handover | None:
    """For a branch of `steps` steps that starts after `step`. None if the parent has no such step."""
    earlier, planned = handover_of(parent), parent.config["steps"]
    if steps == planned:
        return earlier
    # Not through `series`: the history may be damaged after this step.
    table = parent.tables_through(0, None).get("steps")
    if (
        table is None
        or not (count := table.count_through(step))
        or table.read(count - 1, count)["step"] != step
    ):
        return None
    return Handover(
        step=step,
        rate=float(table.read(count - 1, count)["values"][0, table.columns.index("lr")])
        / parent.config["lr"],
        progress=earlier.progress_at(step, planned) if earlier else step / planned,
        first_steps=earlier.first_steps if earlier else planned,
    )


def continued(config: Config, handover: Handover | None) -> Config:
    return config.model_copy(update={"handover": handover})


def for_model(config: Config, steps_done: int | None = None) -> Config:
    """The settings that a model is built with, or with `steps_done` those from which it reads its progress.

    `steps_done` stays true, so a schedule in steps goes on as it was. Only the `steps` beside it moves.
    """
    if not (handover := config.handover):
        return config
    steps = handover.first_steps
    if steps_done is not None and steps_done >= handover.step:
        steps = round(steps_done / handover.progress_at(steps_done, config.steps))
    return config.model_copy(update={"steps": steps, "handover": None})
