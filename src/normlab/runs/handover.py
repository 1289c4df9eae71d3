"""How a branch with other `steps` than its parent takes over the parent's schedules without a jump."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from normlab.config import Config
from normlab.config.section import Count, NonNegative, Positive, Section
from normlab.errors import Damaged
from normlab.runs.reader import Run


class Handover(Section):
    step: Count
    """The last step before `steps` changed."""
    rate: NonNegative
    """That step's learning rate, as a share of the peak."""
    progress: Positive
    """How far the model's own schedules had come by then, as a share of the run."""
    first_steps: Count
    """The `steps` with which the model was first built."""

    def progress_at(self, steps_done: int, steps: int) -> float:
        """The rest of the model's schedules is spread over the steps that are left."""
        return self.progress + (1 - self.progress) * (steps_done - self.step) / (steps - self.step)


class Continued(Config):
    """The settings of such a branch, and of its own branches. The handover is no setting: it lies in the lineage."""

    handover: Handover

    def flat(self) -> dict[str, Any]:
        return {key: value for key, value in super().flat().items() if not key.startswith("handover")}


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
    return Continued.model_validate(vars(config) | {"handover": handover}) if handover else config


def for_model(config: Config, steps_done: int | None = None) -> Config:
    """The settings that a model is built with, or with `steps_done` those from which it reads its progress.

    `steps_done` stays true, so a schedule in steps goes on as it was. Only the `steps` beside it moves.
    """
    if not isinstance(config, Continued):
        return config
    handover, steps = config.handover, config.handover.first_steps
    if steps_done is not None and steps_done >= handover.step:
        steps = round(steps_done / handover.progress_at(steps_done, config.steps))
    return Config.model_validate({key: vars(config)[key] for key in Config.model_fields} | {"steps": steps})
