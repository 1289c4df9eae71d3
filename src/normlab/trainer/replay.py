"""Reach a step of a branch's parent that has no checkpoint, by training again from the checkpoint before it."""

from collections.abc import Callable

from normlab.data import Batches
from normlab.errors import RunError
from normlab.model import factory
from normlab.runs.handover import continued, handover_of
from normlab.runs.resume import recorded_config
from normlab.trainer import checkpoints
from normlab.trainer.plan import Plan
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

# In nats. Another device or thread count rounds differently, but a larger difference means another run.
_TOLERANCE = 0.02


def replay(
    plan: Plan, world: World, state: checkpoints.State | None, notify: Callable[[str], None]
) -> checkpoints.State:
    """The parent's state after `plan.parent_step`, from `state` or else from the initial weights."""
    assert plan.parent is not None
    parent, until, after = plan.parent, plan.parent_step, state["step"] if state else 0
    notify(f"The parent has no checkpoint at step {until}, so its steps {after + 1} to {until} are replayed.")
    config = recorded_config(parent, {"device": plan.config.device, "parallel": plan.config.parallel})
    config = continued(config, handover_of(parent))
    batches = Batches(plan.corpus, config, parent.summary.get("row_offset", 0))
    stepper = Stepper(factory.build(config, plan.corpus.vocab_size), config, world)
    if state:
        checkpoints.restore(stepper, state)
    for step, recorded in zip(range(after + 1, until + 1), parent.series("loss", after)[1], strict=False):
        loss = stepper(step, batches.train(step)).metrics["loss"].item()
        if not abs(loss - recorded) <= _TOLERANCE:
            raise RunError(
                f"{parent.path} cannot be replayed to step {until}: at step {step} the loss is {loss:.4g}, and "
                f"the record has {recorded:.4g}. The run broke there, or its code or machine was another. "
                f"Choose an earlier resume_step, or a kept checkpoint: {list(parent.checkpoints)}."
            )
    # Every rank has its part of it already.
    return checkpoints.snapshot(stepper, until)
