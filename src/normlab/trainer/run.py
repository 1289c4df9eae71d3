"""Train one run in its open folder: find the starting state, build, loop, and write the verdict."""

import time
from contextlib import ExitStack

from normlab.errors import RunError
from normlab.loggers import open_mirrors
from normlab.loggers.console import Listener
from normlab.model import factory
from normlab.probe.sink import Sink
from normlab.runs import Run, RunWriter
from normlab.runs.identity import run_name
from normlab.trainer import checkpoints, machine, summary
from normlab.trainer.evaluate import Evaluator
from normlab.trainer.loop import Loop
from normlab.trainer.plan import ENDED, Plan, checkpoint_before
from normlab.trainer.replay import replay
from normlab.trainer.step import Stepper, spread
from normlab.trainer.stop import StopRequest, listening
from normlab.trainer.world import World


def train(
    plan: Plan, writer: RunWriter | None, existing: Run | None, listener: Listener, stop: StopRequest
) -> bool:
    """`writer` and `existing` are None on every rank but the first. Returns whether there was work to do."""
    config, started = plan.config, time.perf_counter()
    world = World.join(machine.choose_device(config))
    if world.any(world.from_leader(_task(plan)) != _task(plan)):
        raise RunError("The ranks differ in their settings, text or code. Give every node the same of each.")
    if world.from_leader(existing is not None and existing.summary["status"] in ENDED):
        return False
    if note := machine.idle_gpu_note(config):
        listener.note(note)
    with ExitStack() as stack:
        stack.enter_context(machine.cpu_for_training(_thread_count(plan, existing, world)))
        stack.enter_context(machine.cpu_kernels(config, world.device, listener.note))
        start = _start(plan, writer, existing, listener) if writer else checkpoints.Start()
        state, tables = checkpoints.share(start.state, config, world), start.tables
        del start
        if (state["step"] if state else 0) < plan.parent_step:
            state = replay(plan, world, state, listener.note)
        after = state["step"] if state else 0
        if writer is not None and existing is None:
            # Before the model is built, so that a method which raises leaves its traceback in a run.
            summary.begin(plan, writer, None, after, tables, machine.describe(world.device, world.size))

        if world.shards(config) or (config.recompute and world.device.type == "cpu"):
            machine.return_freed_memory()
        if world.shards(config):
            spread(config, world)
            checkpoints.check_folder_is_shared(plan.path, world)
        elif config.parallel == "fsdp":
            listener.note("parallel=fsdp has only one process to shard over. To start several, use torchrun.")
        sink = Sink(writer, listener.note, ends_when_broken=True)
        stepper = Stepper(factory.build(config, plan.corpus.vocab_size), config, world, sink)
        evaluator = Evaluator(stepper, plan.batches)
        if state:
            checkpoints.restore(stepper, state)
            del state

        # Until here there is nothing to save, so a signal need not wait for a deep model to be built.
        stack.enter_context(listening(stop))
        mirrors = None
        if writer is not None:
            if existing is not None:
                # Only now, when the checkpoint is known to fit, is the history cut back to it.
                summary.begin(
                    plan, writer, existing, after, tables, machine.describe(world.device, world.size)
                )
            summary.describe_model(writer, config, stepper.layout, stepper.exact.sees_all)
            mirrors = open_mirrors(plan.path, listener.note)
            stack.callback(mirrors.close)
            listener.start(Run(plan.path), after)
        stack.callback(listener.end)
        ending = Loop(stepper, plan.batches, evaluator, writer, mirrors, listener, stop).run(after)
        if writer is not None:
            summary.conclude(writer, sink, ending, time.perf_counter() - started)
    return True


def _task(plan: Plan) -> str:
    return run_name(plan.config, plan.corpus.data_hash, plan.lineage)


def _thread_count(plan: Plan, existing: Run | None, world: World) -> int | None:
    if plan.config.threads != "auto":
        return plan.config.threads
    # Sums are split between threads, so a run stays bit-identical only with the count that it began with.
    recorded = existing.summary.get("environment", {}) if existing else {}
    return recorded.get("threads") if recorded.get("ranks") == world.size == 1 else None


def _start(plan: Plan, writer: RunWriter, existing: Run | None, listener: Listener) -> checkpoints.Start:
    writer.refuse_linked_folders()
    start = checkpoints.newest(existing, listener.note) if existing else checkpoints.Start()
    is_branch = plan.parent is not None or (existing is not None and existing.summary.get("parent"))
    if start.state is None and is_branch:
        if plan.parent is None:
            # From step 0 it would be another run under this one's name.
            raise RunError(f"{plan.path} is a branch with no checkpoint left. Branch from its parent again.")
        if (before := checkpoint_before(plan.parent, plan.parent_step)) < plan.parent_step:
            state = checkpoints.verified(plan.parent.checkpoints[before]) if before else None
            return checkpoints.Start(state, {table.path.stem: table for table in plan.parent.tables})
        start = checkpoints.start_at(plan.parent, plan.parent_step)
        # With its own copy, the branch can go on after its parent has been pruned or deleted.
        checkpoints.copy(plan.parent.checkpoints[plan.parent_step], plan.path)
    return start
