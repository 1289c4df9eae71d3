"""How many runs go at once, on which GPU and with how many threads. Needs no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from normlab.config import Config
from normlab.trainer.cgroups import core_limits
from normlab.trainer.limits import is_small

# At this size a layer's arithmetic takes about as long as Python's share of it.
_LAYER_OVERHEAD = 2e6


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: Sequence[str] = ()
    """As CUDA_VISIBLE_DEVICES names them."""
    mps: bool = False


@dataclass(frozen=True)
class Slot:
    threads: int
    gpu: str | None = None


def slots(config: Config, hardware: Hardware) -> list[Slot]:
    """The thread count decides a run's last bits, so it never depends on how many runs are left."""
    gpus = hardware.gpus if config.device in ("auto", "cuda") else ()
    wants_mps = config.device == "mps" or (config.device == "auto" and not is_small(config))
    devices = len(gpus) or int(hardware.mps and wants_mps)
    if config.jobs != "auto":
        jobs = config.jobs
    else:
        jobs = devices or max(1, hardware.cores // (1 if config.threads == "auto" else config.threads))
    threads = max(1, hardware.cores // jobs) if config.threads == "auto" else config.threads
    return [Slot(threads, gpus[index % len(gpus)] if gpus else None) for index in range(jobs)]


def visible_gpus(count: int) -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else list(map(str, range(count)))


def usable_cores() -> int:
    """A container or a cluster's allocation may grant fewer cores than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min([cores, *core_limits()])))


def step_cost(config: Config) -> float:
    """A rough count of multiplications: enough to order runs, and to scale the time left."""
    per_token = config.width * (4 * config.width + 2 * config.ffn_width + 2 * config.seq_len)
    return (config.depth + 1) * (_LAYER_OVERHEAD + config.batch_size * config.seq_len * per_token)
