"""Checkpoints: one atomic file of plain tensors and numbers, keyed by parameter name."""

import shutil
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from normlab.config import Config
from normlab.errors import Damaged, RunError
from normlab.probe.norms import norms
from normlab.runs import Run
from normlab.runs import folder as names
from normlab.runs.history import is_manifest
from normlab.runs.table import Table
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

State = dict[str, Any]


@dataclass(frozen=True)
class Start:
    """Where training goes on: a checkpoint's state, and the history that leads to it."""

    state: State | None = None
    tables: dict[str, Table] = field(default_factory=dict)


def snapshot(stepper: Stepper, step: int) -> State:
    return {
        "format": names.FORMAT,
        "step": step,
        **stepper.weights.state(),
        "scaler": stepper.scaler.state_dict(),
        "guard": stepper.guard.state,
    }


def restore(stepper: Stepper, state: State) -> None:
    """Take the weights and moments, but not the optimiser's settings: a branch may have changed those."""
    state = stepper.weights.own_part(state)
    restore_weights(stepper.model, state)
    stepper.optimizer.restore(state["optimizer"])
    stepper.guard.restore(state.get("guard", {}))
    if state["scaler"]:
        stepper.scaler.load_state_dict(state["scaler"])


def restore_weights(model: torch.nn.Module, state: State) -> None:
    try:
        model.load_state_dict(state["model"])
    except RuntimeError as error:
        raise RunError(
            f"The checkpoint does not fit the model as the code now builds it.\n{error}"
        ) from error


def is_finite(state: State) -> bool:
    """Of sharded tensors, the part that this process holds."""
    leaves = [leaf for leaf in tree_leaves([state["model"], state["optimizer"]]) if torch.is_tensor(leaf)]
    tensors = [leaf.to_local() if hasattr(leaf, "to_local") else leaf for leaf in leaves if not leaf.is_meta]
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    # Some optimisers count their steps on the CPU, wherever their moments are.
    by_device = ([t for t in floats if t.device == device] for device in {t.device for t in floats})
    return all(norms(alike).isfinite().all() for alike in by_device)


def check_folder_is_shared(run_folder: Path, world: World) -> None:
    """Before the first step, and not at the first checkpoint. Each rank leaves a mark for the first to find."""
    folder, token = run_folder / names.CHECKPOINTS, world.from_leader(uuid.uuid4().hex)
    marks = [folder / f"{token}-{rank}{names.PARTIAL_SUFFIX}" for rank in range(world.size)]
    folder.mkdir(parents=True, exist_ok=True)
    marks[world.rank].touch()
    world.wait()
    apart = world.any(world.rank == 0 and not all(mark.exists() for mark in marks))
    marks[world.rank].unlink()
    if apart:
        raise RunError(
            f"With parallel=fsdp every rank writes its part of a checkpoint, but not all of them see {run_folder}. "
            "Point out= at a folder that the nodes share."
        )


def path_of(run_folder: Path, step: int) -> Path:
    return run_folder / names.CHECKPOINTS / f"step-{step:07d}.pt"


def save(run_folder: Path, state: State) -> None:
    path = path_of(run_folder, state["step"])
    path.parent.mkdir(exist_ok=True)
    with names.atomic_file(path) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            # PyTorch wraps the error of a full disk in one of its own.
            raise error.__context__ or error from None


def copy(source: Path, run_folder: Path) -> None:
    (run_folder / names.CHECKPOINTS).mkdir(exist_ok=True)
    if (shards := source.with_suffix(names.SHARDS_SUFFIX)).is_dir():
        shutil.rmtree(target := run_folder / names.CHECKPOINTS / shards.name, ignore_errors=True)
        shutil.copytree(shards, target, copy_function=shutil.copyfile)
    with (
        names.atomic_file(run_folder / names.CHECKPOINTS / source.name) as file,
        source.open("rb") as original,
    ):
        shutil.copyfileobj(original, file)


def load(path: Path) -> State:
    """The whole state in the host's memory, however it was saved."""
    return _with_shards(verified(path))


def verified(path: Path) -> State:
    """What the file holds, and its `path`. Shards are checked, but stay on the disk."""

    def damaged(why: str) -> Damaged:
        return Damaged(path.parents[1], f"{path.parent.name}/{path.name} {why}")

    if not path.is_file():
        raise damaged("is missing")
    try:
        # torch.load does not look at the checksums that torch.save wrote.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        state = _read(path)
        finite, step = is_finite(state), int(state["step"])
        intact = "shards" not in state or _shard_files().are_intact(state)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        # A damaged archive or pickle can raise nearly anything.
        raise damaged(f"cannot be loaded ({type(error).__name__})") from error
    if not intact:
        raise damaged(f"lacks some of {path.stem}{names.SHARDS_SUFFIX}, or a file in there has changed")
    if not finite:
        raise damaged("holds values that are not finite")
    if (named := path.stem.removeprefix("step-")).isdecimal() and int(named) != step:
        raise damaged(f"holds step {step}")
    if not is_manifest(state.get("history", {})):
        raise damaged("has no valid history")
    return state


def _read(path: Path, mmap: bool = False) -> State:
    state: State = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    return state | {"path": path}


def _shard_files() -> ModuleType:
    """Importing PyTorch's distributed checkpoints takes a second."""
    from normlab.trainer import sharded_checkpoints

    return sharded_checkpoints


def _with_shards(state: State) -> State:
    whole: State = _shard_files().read_whole(state) if "shards" in state else state
    return {key: value for key, value in whole.items() if key not in ("path", "shards")}


def share(state: State | None, config: Config, world: World) -> State | None:
    """Give every rank the first one's state, ready for `restore`."""
    if not world.shards(config):
        return world.tensors_from_leader(state and _with_shards(state))
    # Each will read only its own rows.
    path = world.from_leader(state["path"] if state else None)
    return path and _read(path, mmap=True)


def start_at(run: Run, step: int) -> Start:
    state = verified(run.checkpoints[step])
    return Start(state, run.tables_through(step, state.get("history")))


def newest(run: Run, notify: Callable[[str], None]) -> Start:
    """The latest checkpoint that loads and that the history reaches. Only a damaged one is set aside."""
    out_of_reach = None
    for step, path in reversed(run.checkpoints.items()):
        state = None
        try:
            state = verified(path)
            return Start(state, run.tables_through(step, state.get("history")))
        except Damaged as damage:
            notify(f"The run cannot resume from step {step}: {damage.cause}.")
            if state is None:
                path.replace(path.with_suffix(".unusable"))
            else:
                out_of_reach = damage
    if out_of_reach:
        # Starting from step 0 would overwrite sound checkpoints, so that is the user's decision.
        raise out_of_reach
    return Start()
