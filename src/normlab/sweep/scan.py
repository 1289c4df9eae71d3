"""Measure many configurations at initialisation, without training."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import torch

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.data import Batches, load_corpus
from normlab.errors import ConfigError, Refused
from normlab.model.encoder import Encoder
from normlab.model.init import derived_seed
from normlab.probe.batch import DeviceBatch
from normlab.probe.start import measure_start
from normlab.runs.columns import SCAN, SCAN_PROFILE
from normlab.sweep.slots import memory_needed, usable_memory
from normlab.training import machine

# Two float64 copies of the weights, the gradient and a step, against training's four float32 tensors.
_MEMORY_OVER_TRAINING = 1.75


def scan(
    configs: Sequence[Config],
    notify: Callable[[str], None] = lambda line: None,
    begin: Callable[[Config], None] = lambda config: None,
) -> pd.DataFrame:
    """One row for each configuration: the settings that tell them apart, then SCAN and SCAN_PROFILE.

    `begin` hears of each configuration before it is measured. One whose model refuses to be built is left out.
    """
    for config in configs:
        _check_fits(config)
    keys, rows, refusals = _telling_keys(configs), [], []
    for config in configs:
        begin(config)
        try:
            rows.append({key: config.flat().get(key) for key in keys} | _measure(config, notify))
        except Refused as refusal:
            refusals.append(refusal)
    if refusals and not rows:
        raise refusals[0]
    for reason in dict.fromkeys(map(str, refusals)):
        notify(f"Skipped: {reason}")
    return pd.DataFrame(rows, columns=[*keys, *SCAN, SCAN_PROFILE])


def _telling_keys(configs: Sequence[Config]) -> list[str]:
    """What was asked for and differs. A setting that only follows from the method is left to its name."""
    asked = [{key_of(override): override for override in config.overrides} for config in configs]
    keys = dict.fromkeys(key for overrides in asked for key in overrides)
    varying = [key for key in keys if len({overrides.get(key) for overrides in asked}) > 1]
    return [
        "placement",
        *(key for key in varying if key not in ("placement", "depth", "seed")),
        "depth",
        "seed",
    ]


def _measure(config: Config, notify: Callable[[str], None]) -> dict[str, Any]:
    device = _device(config)
    corpus = load_corpus(config, notify)
    batches = Batches(corpus, config)
    if device.type == "cpu" and memory_needed(config) > usable_memory() / 2:
        # The same numbers, a little later.
        config = config.model_copy(update={"recompute": True})
    threads = None if config.threads == "auto" else config.threads
    with machine.cpu_for_training(threads), torch.random.fork_rng([] if device.type == "cpu" else [device]):
        model = Encoder(config, corpus.vocab_size).to(device)
        model.set_progress(0)
        machine.seed_dropout(derived_seed(config.seed, "dropout", 1, 0), device)
        first, held_out = (
            DeviceBatch.of(batch, device) for batch in (batches.train(1), batches.validation()[0])
        )
        return measure_start(model, first, held_out)


def _device(config: Config) -> torch.device:
    if config.device == "mps":
        raise ConfigError("device=mps has no float64, which the scan needs. Use device=cpu.")
    device = machine.choose_device(config)
    return torch.device("cpu") if device.type == "mps" else device


def _check_fits(config: Config) -> None:
    needed = _MEMORY_OVER_TRAINING * memory_needed(config.model_copy(update={"recompute": True}))
    if _device(config).type == "cpu" and needed > (free := usable_memory()):
        raise ConfigError(
            f"depth={config.depth} at width={config.width} needs about {needed / 1e9:,.0f} GB to scan, "
            f"and {free / 1e9:,.0f} GB are free. Lower depth, width or batch_size."
        )
