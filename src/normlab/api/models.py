"""Models for use outside the harness."""

import os
from typing import Any

import torch
from torch import nn

from normlab.api.calls import Arguments, calling
from normlab.config.parse import single_values
from normlab.errors import ConfigError, Refused, RunError
from normlab.model.encoder import Encoder
from normlab.model.factory import model_of_run, new_model
from normlab.runs import Run
from normlab.runs.handover import continued, for_model, handover_of
from normlab.runs.resume import consent, recorded_config
from normlab.sweeps.grid import expand
from normlab.trainer import checkpoints
from normlab.trainer.limits import check_room


def build_model(overrides: Arguments = (), *, vocab_size: int, **settings: Any) -> nn.Module:
    """A fresh model with the settings of `normlab.train`."""
    with calling() as call:
        grid = expand(call.overrides(overrides, settings))
    if not grid.is_one_run:
        raise ConfigError(f"build_model makes one model, but these settings make a sweep: {grid.cause}.")
    [config] = grid.configs
    if config.resume is not None:
        raise Refused("resume= has no effect on build_model, whose weights are new. Use normlab.load_model.")
    if torch.get_default_device().type == "cpu":
        check_room(config, vocab_size, "build")
    return new_model(config, vocab_size)


def load_model(
    run_folder: Run | str | os.PathLike[str],
    step: int | None = None,
    *,
    trust_remote_code: bool = False,
    **methods: Any,
) -> nn.Module:
    """A run's model from a kept checkpoint, the latest by default, on the CPU and in evaluation mode.

    `methods`, such as `norm=MyNorm`, stand in for classes that have been edited since they trained it.
    """
    run = Run(run_folder.path if isinstance(run_folder, Run) else run_folder)
    kept = run.checkpoints
    chosen = max(kept, default=0) if step is None else step
    if chosen not in kept:
        raise RunError(
            f"{run.path} has no such checkpoint. Kept steps: {', '.join(map(str, kept)) or 'none'}."
        )
    with calling() as call:
        changes = single_values(call.overrides(methods)) | consent(run, trust_remote_code)
        config = continued(recorded_config(run, changes), handover_of(run))
    check_room(config, run.summary["vocab_size"], "load", copies=2)
    model = model_of_run(config, run.summary["vocab_size"], run.path)
    if isinstance(model, Encoder):
        model.config = for_model(config, chosen)
    checkpoints.restore_weights(model, checkpoints.load(kept[chosen]))
    return model.eval()
