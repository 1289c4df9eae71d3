"""Checkpoints: one atomic file of plain tensors and numbers, keyed by parameter name."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from normlab.errors import RunError
from normlab.judge.record import Record
from normlab.probe.norms import norms
from normlab.runs import Run
from normlab.runs import folder as names
from normlab.train.step import Stepper

State = dict[str, Any]


def snapshot(stepper: Stepper, step: int) -> State:
    return {
        "format": names.FORMAT,
        "step": step,
        "model": stepper.model.state_dict(),
        "optimizer": stepper.optimizer.state(),
        "scaler": stepper.scaler.state_dict(),
        "guard": stepper.guard.state,
    }


def restore(stepper: Stepper, state: State) -> None:
    """Take the weights and moments, but not the optimiser's settings: a branch may have changed those."""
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
    tensors = [leaf for leaf in tree_leaves([state["model"], state["optimizer"]]) if torch.is_tensor(leaf)]
    return bool(norms([tensor for tensor in tensors if tensor.is_floating_point()]).isfinite().all())


def save(run_folder: Path, state: State, keep: int) -> None:
    folder = run_folder / names.CHECKPOINTS
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{state['step']:07d}.pt"
    with names.atomic_file(path) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            # PyTorch wraps the error of a full disk in one of its own.
            raise error.__context__ or error from None
    _prune(Run(run_folder), keep)


def _prune(run: Run, keep: int) -> None:
    """Finite weights can be ruined too. So the newest that have since scored a sound loss always stay."""
    paths, level = run.checkpoints, Record(run).blow_up_level()
    sound = set()
    # A step's training loss is that of the weights from the step before.
    for column, lag in (("val_loss", 0), ("loss", 1)):
        steps, losses = run.series(column, after=min(paths) - 1)
        sound |= set((steps[losses <= level] - lag).tolist())
    proven = max(sound & set(paths), default=None)
    for step in list(paths)[:-keep]:
        if step != proven:
            paths[step].unlink()
    for partial in (run.path / names.CHECKPOINTS).glob("*" + names.PARTIAL_SUFFIX):
        partial.unlink()


def discard_after(run_folder: Path, step: int) -> None:
    """Set aside the checkpoints that a history cut back to `step` no longer reaches."""
    for path in (run_folder / names.CHECKPOINTS).glob("step-*.pt"):
        if (number := path.stem.removeprefix("step-")).isdigit() and int(number) > step:
            path.replace(path.with_suffix(".unusable"))


def load(path: Path) -> State:
    try:
        # torch.load does not look at the checksums that torch.save wrote.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        state: State = torch.load(path, map_location="cpu", weights_only=True)
        finite = is_finite(state)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        # A damaged archive or pickle can raise nearly anything.
        raise RunError(f"{path} is damaged ({type(error).__name__}).") from error
    if not finite:
        raise RunError(f"{path} is damaged (it holds values that are not finite).")
    return state


def newest(run: Run, notify: Callable[[str], None]) -> State | None:
    """The latest checkpoint that loads and that the history reaches."""
    for step, path in reversed(run.checkpoints.items()):
        try:
            if step > run.last_step:
                raise RunError(f"The history ends at step {run.last_step}, before {path}.")
            return load(path)
        except RunError as error:
            notify(f"{error} Going back to an earlier step.")
    return None
