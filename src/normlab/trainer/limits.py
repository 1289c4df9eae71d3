"""How large a run may be, and about how much memory it needs. Only `counted` imports torch."""

import os
from collections.abc import Callable
from typing import NamedTuple

import psutil

from normlab.config import Config
from normlab.errors import ConfigError
from normlab.trainer.cgroups import memory_limits

MOST_STEPS = 10_000_000
# Building a layer takes a few milliseconds.
_SLOW_TO_BUILD = 2_000
# The estimate is about a tenth under the measured peak.
_MOST_SHARE = 0.9
_PROCESS_BYTES = 200e6
# The Python objects of a layer's modules, parameters and autograd nodes.
_LAYER_BYTES = 100e3
BYTE_VOCABULARY = 259


class Size(NamedTuple):
    vocabulary: int
    in_blocks: int
    """Parameters."""
    outside: int
    keeps_logits: bool
    """Whether attention keeps its [T, T] logits for backward."""

    @property
    def parameters(self) -> int:
        return self.in_blocks + self.outside


_COUNTED: dict[object, Size] = {}


def counted(config: Config, vocab_size: int) -> Size:
    from normlab.trainer.counting import count

    try:
        return Size(vocab_size, *count(config, vocab_size))
    except Exception:
        # A method may need its parameters' values, or the real depth. If it is broken, the real build says so.
        return rough(config, vocab_size)


def rough(config: Config, vocab_size: int) -> Size:
    """A plain Transformer of this shape (Kaplan et al. 2020, arXiv:2001.08361), where the model is not at hand."""
    held, _ = config.ffn_copies
    in_blocks = config.depth * config.width * (4 * config.width + 2 * held * config.ffn_width)
    return Size(
        vocab_size, in_blocks, vocab_size * config.width, config.attention.params.get("fused") is False
    )


def check_steps(config: Config) -> None:
    if config.steps > MOST_STEPS:
        raise ConfigError(
            f"steps={config.steps:,} is over the limit of {MOST_STEPS:,}: a run is judged with its whole "
            "history in memory. Raise batch_size instead."
        )


def check_memory(
    config: Config, vocab_size: int, gpu_bytes: float | None, notify: Callable[[str], None]
) -> None:
    """Refuses only what could not fit even with the machine to itself. The estimate errs low."""
    ranks, here = (
        int(os.environ.get(name, 1)) if "RANK" in os.environ else 1
        for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
    )
    size = counted(config, vocab_size)
    weights, activations = weight_bytes(config, size), activation_bytes(config, size) / ranks
    sharded = config.parallel == "fsdp" and ranks > 1
    if sharded:
        weights = weights / ranks + gathered_bytes(config, size)
    share = "Start more ranks" if sharded else "Shard them over several GPUs with parallel=fsdp"
    # The judge holds a few columns of the history at once, in float64.
    history = config.steps * (200 + (48 * config.depth / config.probe.every if config.probe.every else 0))
    parts = {
        f"the weights, their gradients and the state of optimizer={config.optimizer.name}": (
            weights * (1 if gpu_bytes else here),
            f"{share}, or lower depth or width." if gpu_bytes else "Lower depth or width.",
        ),
        "activations": (
            activations * (1 if gpu_bytes else here),
            "Raise accumulate, set recompute=true, or lower batch_size or seq_len.",
        ),
    }
    on_host = {
        "the layers' Python objects": (here * (_PROCESS_BYTES + config.depth * _LAYER_BYTES), "Lower depth."),
        "judging the history": (history, "Raise probe.every, or lower steps."),
    }
    if gpu_bytes:
        _refuse_above(gpu_bytes, "the GPU", parts, config)
        _check_room(config, size, "build")
    if sharded:
        whole = here * 4 * size.parameters
        building = {
            f"the initial weights, which each of its {here} ranks builds whole before it keeps its share": (
                whole,
                "Start fewer ranks on each machine, or lower depth or width.",
            )
        }
        _refuse_above(total_memory(), "this machine", on_host | building, config)
    needed = _refuse_above(total_memory(), "this machine", on_host | ({} if gpu_bytes else parts), config)
    if needed > (free := usable_memory()):
        notify(
            f"This run needs about {_gigabytes(needed)} of memory, and only {_gigabytes(free)} are free now."
        )
    if config.depth >= _SLOW_TO_BUILD:
        notify(
            f"Building {config.depth:,} layers, which takes a while. They need about {_gigabytes(needed)}."
        )


def check_room(config: Config, vocab_size: int, purpose: str, copies: int = 1) -> None:
    """For a command that holds `copies` of the weights in this machine's memory, where every model is built."""
    _check_room(config, counted(config, vocab_size), purpose, copies)


def _check_room(config: Config, size: Size, purpose: str, copies: int = 1) -> None:
    parts = {
        "the weights": (4.0 * copies * size.parameters, "Lower depth or width."),
        "the layers' Python objects": (_PROCESS_BYTES + config.depth * _LAYER_BYTES / 2, "Lower depth."),
    }
    _refuse_above(total_memory(), "this machine", parts, config, purpose)


def check_scan(config: Config, vocab_size: int, gpu_bytes: float | None) -> None:
    """A scan holds two float64 copies of the weights, a gradient and a step."""
    size = counted(config, vocab_size)
    _check_room(config, size, "scan")
    parts = {
        "the weights in float64": (28.0 * size.parameters, "Lower depth or width."),
        "activations": (activation_bytes(config, size), "Lower batch_size or seq_len."),
    }
    _refuse_above(
        gpu_bytes or total_memory(), "the GPU" if gpu_bytes else "this machine", parts, config, "scan"
    )


def _refuse_above(
    total: float, place: str, parts: dict[str, tuple[float, str]], config: Config, purpose: str = "train"
) -> float:
    needed = sum(size for size, _ in parts.values())
    if needed > _MOST_SHARE * total:
        what, (size, remedy) = max(parts.items(), key=lambda part: part[1])
        raise ConfigError(
            f"depth={config.depth} at width={config.width} needs at least {_gigabytes(needed)} of memory to {purpose}, "
            f"and {place} has {_gigabytes(total)}, of which a run may take {_MOST_SHARE:.0%}. "
            f"Of the memory needed, {_gigabytes(size)} are for {what}. {remedy}"
        )
    return needed


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{int(size < 1e11)}f} GB"


def memory_of_one_process(config: Config, size: Size) -> float:
    return (
        _PROCESS_BYTES
        + config.depth * _LAYER_BYTES
        + weight_bytes(config, size)
        + activation_bytes(config, size)
    )


def memory_needed(config: Config) -> float:
    """Rough bytes of one process on a CPU, for a sweep's scheduler, which has neither the text nor torch."""
    if config.is_foreign:
        return memory_of_one_process(config, _of_foreign(config))
    plain = rough(config, BYTE_VOCABULARY)
    # It errs high: a gated FFN has a third matrix, and an attention that does not say so may not be fused.
    fused = config.attention.params.get("fused")
    size = plain._replace(in_blocks=plain.in_blocks * 3 // 2, keeps_logits=not fused)
    return memory_of_one_process(config, size)


def _of_foreign(config: Config) -> Size:
    """No formula knows such a model, so each shape of a sweep is counted once, which does import torch."""
    shape = config.model.model_dump_json(), config.depth, config.width, config.heads, config.tokenizer
    if shape not in _COUNTED:
        size = counted(config, config.tokenizer.vocab_size or BYTE_VOCABULARY)
        # A pretrained model keeps its own vocabulary.
        _COUNTED[shape] = (
            size._replace(vocabulary=size.outside // config.width) if config.is_pretrained else size
        )
    return _COUNTED[shape]


def weight_bytes(config: Config, size: Size) -> float:
    """The weights, their gradients, the optimiser's state, and the copy from which updates are measured."""
    traits = config.optimizer.about.optimizer
    # Adam keeps two moments. Adafactor's are factored, and the others keep one momentum.
    stateless = traits.update == "relative" or config.optimizer.params.get("momentum") == 0
    states = 2 if traits.adam else 0 if stateless else 1
    copies = 2 + states + (config.probe.every > 0)
    return 4 * (size.in_blocks * copies + size.outside * (2 + (2 if traits.matrices_only else states)))


def gathered_bytes(config: Config, size: Size) -> float:
    """What parallel=fsdp makes whole at one time, with its gradients: embeddings, head and one block."""
    return 2 * 4 * (size.in_blocks / config.depth + size.outside)


def activation_bytes(config: Config, size: Size) -> float:
    """What one micro-batch keeps for backward."""
    tokens = config.batch_size // config.accumulate * config.seq_len
    _, used = config.ffn_copies
    layer = 10 * config.width + used * config.ffn_width + size.keeps_logits * config.heads * config.seq_len
    stack = layer + config.depth * config.width if config.recompute else config.depth * layer
    logits = 3 * size.vocabulary * (config.mask_rate if config.masks else 1)
    return tokens * (stack * (2 if config.precision in ("bf16", "fp16") else 4) + 4 * logits)


def is_small(config: Config) -> bool:
    """Whether a step's time goes into calls and not arithmetic, so that Apple's GPU is unlikely to beat the CPU."""
    return config.width < 256


def total_memory() -> float:
    return min([psutil.virtual_memory().total + psutil.swap_memory().total, *memory_limits()])


def usable_memory() -> float:
    return min([psutil.virtual_memory().available, *memory_limits()])
