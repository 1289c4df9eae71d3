"""Measure many configurations at initialisation, without training."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.data import Batches, load_corpus
from normlab.errors import ConfigError, Refused
from normlab.runs.columns import SCAN, SCAN_PROFILE
from normlab.runs.labels import ALTERED, alterations
from normlab.runs.private import shareable_settings
from normlab.sweeps.pool import Notify, map_configs
from normlab.sweeps.slots import slots, step_cost
from normlab.sweeps.worker import find_hardware
from normlab.trainer.limits import check_scan, memory_needed, usable_memory

ScanRow = dict[str, Any] | Refused

# Two float64 copies of the weights, the gradient and a step, against training's five float32 tensors.
_MEMORY_OVER_TRAINING = 1.4
# About 600 layers of size=tiny. Less is done before worker processes would have paid for their start.
_WORTH_WORKERS = 1.7e10


def scan(
    configs: Sequence[Config],
    notify: Notify = lambda line: None,
    progress: Callable[[int], None] = lambda done: None,
    in_workers: bool = False,
) -> pd.DataFrame:
    """One row for each configuration: the settings that tell them apart, then SCAN and SCAN_PROFILE.

    `progress` hears how many are done. A configuration whose model refuses to be built is left out.
    Without `in_workers`, a small scan runs in this process.
    """
    if any(config.device == "mps" for config in configs):
        raise ConfigError("device=mps has no float64, which the scan needs. Use device=cpu.")
    results: dict[int, ScanRow] = {}
    with closing(_results(configs, notify, in_workers)) as coming:
        for index, result in coming:
            results[index] = result
            progress(len(results))
    keys = _telling_keys(configs)
    rows = [
        shareable_settings({key: config.flat().get(key) for key in keys}) | measured
        for index, config in enumerate(configs)
        if isinstance(measured := results[index], dict)
    ]
    for reason in dict.fromkeys(str(result) for result in results.values() if isinstance(result, Refused)):
        if not rows:
            raise Refused(reason)
        notify(f"Skipped: {reason}")
    keys += [ALTERED] * any(row[ALTERED] for row in rows)
    return pd.DataFrame(rows, columns=[*keys, *SCAN, SCAN_PROFILE])


def _telling_keys(configs: Sequence[Config]) -> list[str]:
    """What was asked for and differs. A setting that only follows from the method is left to its name."""
    asked = [{key_of(override): override for override in config.overrides} for config in configs]
    keys = dict.fromkeys(key for overrides in asked for key in overrides)
    varying = [key for key in keys if len({overrides.get(key) for overrides in asked}) > 1]
    design = "model" if all(config.is_foreign for config in configs) else "placement"
    others = [key for key in varying if key not in (design, "depth", "seed")]
    return [design, *others, "depth", "seed"]


def _results(
    configs: Sequence[Config], notify: Notify, in_workers: bool
) -> Generator[tuple[int, ScanRow], None, None]:
    if not in_workers and sum(map(step_cost, configs)) < _WORTH_WORKERS:
        for index, config in enumerate(configs):
            yield index, _measure(config, None if config.threads == "auto" else config.threads, notify)
        return
    free, memory = slots(configs[0], find_hardware(configs[0])), usable_memory()
    fitted = configs if free[0].gpu is not None else [_fitted(config, memory) for config in configs]
    yield from map_configs(_measure, fitted, notify, _memory, free)


def _measure(config: Config, threads: int | None, notify: Notify) -> ScanRow:
    # Imported here, as a process that only hands out the work has no use for torch.
    import torch

    from normlab.model import factory
    from normlab.model.init import derived_seed
    from normlab.model.passes import forked_generators
    from normlab.probe.batch import DeviceBatch
    from normlab.probe.start import measure_start
    from normlab.trainer import machine

    device = machine.choose_device(config)
    device = torch.device("cpu") if device.type == "mps" else device
    corpus = load_corpus(config, notify)
    check_scan(config, corpus.vocab_size, machine.gpu_memory(config))
    batches = Batches(corpus, config)
    first, held_out = (DeviceBatch.of(batch, device) for batch in (batches.train(1), batches.validation()[0]))
    with machine.cpu_for_training(threads), forked_generators(device):
        try:
            built = factory.build(config, corpus.vocab_size)
        except Refused as refusal:
            return refusal
        layout = built.after(lambda: built.model.to(device))
        layout.set_progress(0, config.steps)
        machine.seed_dropout(derived_seed(config.seed, "dropout", 1, 0), device)
        return measure_start(layout, config, first, held_out) | {
            ALTERED: alterations(config.flat(), layout.scales_branches)
        }


def _memory(config: Config) -> float:
    return max(memory_needed(config), _MEMORY_OVER_TRAINING * memory_needed(_recomputing(config)))


def _recomputing(config: Config) -> Config:
    return config.model_copy(update={"recompute": True})


def _fitted(config: Config, memory: float) -> Config:
    """Where memory is short, activations are recomputed: the same numbers, a little later."""
    fitted = config if _memory(config) <= memory / 2 else _recomputing(config)
    if _memory(fitted) > memory:
        raise ConfigError(
            f"depth={config.depth} at width={config.width} needs about {_memory(fitted) / 1e9:,.0f} GB "
            f"to scan, and {memory / 1e9:,.0f} GB are free. Lower depth, width or batch_size."
        )
    return fitted
