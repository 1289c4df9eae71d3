"""The device, its arithmetic and its threads."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

# NumPy before 2.4 warns if this module is first imported while tiny numbers are flushed to zero.
import numpy.ma  # noqa: F401
import torch

from normlab import __version__
from normlab.config import Config
from normlab.errors import ConfigError
from normlab.kernels import library
from normlab.model.layout import Layout
from normlab.runs.summary import Environment
from normlab.trainer.gpus import usable_gpus, why_unusable
from normlab.trainer.limits import is_small

COMPILE_BACKEND = "inductor"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_COMPILERS = {"cpu": ("C++", "CXX", ["g++", "clang++", "cl"]), "cuda": ("C", "CC", ["gcc", "clang", "cl"])}
_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(config: Config) -> torch.device:
    present = {"cuda": usable_gpus() > 0, "mps": torch.backends.mps.is_available(), "cpu": True}
    if config.device == "auto":
        # MPS has no collective operations, and a small model's step is thousands of tiny calls.
        present["mps"] &= "RANK" not in os.environ and not is_small(config)
        kind = next(kind for kind in present if present[kind])
    elif not present[kind := config.device]:
        choices = ", ".join(kind for kind in present if present[kind])
        reason = (kind == "cuda" and why_unusable()) or "PyTorch finds no such device here."
        raise ConfigError(f"device={kind}: {reason} Choices: auto, {choices}.")
    if kind != "cuda":
        if config.precision == "tf32":
            raise ConfigError(f"precision=tf32 needs an NVIDIA GPU, and this run is on the {kind}. Use fp32.")
        return torch.device(kind)
    if (ranks := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > (gpus := usable_gpus()):
        raise ConfigError(
            f"torchrun started {ranks} ranks on this machine, and each needs a GPU of its own, but there "
            f"{'is 1' if gpus == 1 else f'are {gpus}'}. Use --nproc-per-node {gpus}, or device=cpu."
        )
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    # Emulated, as on a T4, it is slow and has no fused kernels.
    if config.precision in ("bf16", "tf32") and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise ConfigError(f"precision={config.precision}: {hardware(device)} lacks it. Use precision=fp16.")
    torch.set_float32_matmul_precision("high" if config.precision == "tf32" else "highest")
    return device


def idle_gpu_note(config: Config) -> str | None:
    reason = why_unusable() if config.device == "auto" else None
    return reason and f"This run is on the CPU. {reason} device=cpu hides this note."


def gpu_memory(config: Config) -> int | None:
    """None where the model shares the machine's memory, as it does on Apple's GPU."""
    device = choose_device(config)
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def eager(config: Config) -> AbstractContextManager[Any]:
    return torch.compiler.set_stance("force_eager") if config.compile else nullcontext()


def autocast(config: Config, device: torch.device) -> AbstractContextManager[Any]:
    if config.precision not in _HALF:
        return nullcontext()
    # The cache would keep a half-precision copy of every block, also of those that FSDP has freed.
    return torch.autocast(device.type, _HALF[config.precision], cache_enabled=False)


@contextmanager
def measuring(config: Config, device: torch.device) -> Iterator[None]:
    """For passes outside the training step: they stay eager, so they cost no further compiled graph."""
    with eager(config), torch.no_grad(), autocast(config, device):
        yield


def compile_blocks(layout: Layout, device: torch.device) -> None:
    """All blocks share one graph, so compiling takes as long at depth 1000 as at depth 2."""
    # On a GPU, Triton builds its launchers with a C compiler.
    language, variable, usual = _COMPILERS["cuda" if device.type == "cuda" else "cpu"]
    if COMPILE_BACKEND == "inductor" and not any(map(shutil.which, [os.environ.get(variable, ""), *usual])):
        raise ConfigError(f"compile=true needs a {language} compiler. Install one, or use compile=false.")
    # The limit of graphs per function counts all the models of a process.
    torch.compiler.reset()
    blocks = [block.module for block in layout.blocks]
    if layout.stages is None:
        # The hooks that watch such a model stay outside the graphs, and its code may break them.
        for block in blocks:
            vars(block)["forward"] = torch.compile(block.forward, dynamic=False, backend=COMPILE_BACKEND)
        return
    for part in blocks if layout.parts_to_compile is None else layout.parts_to_compile():
        part.compile(fullgraph=True, dynamic=False, backend=COMPILE_BACKEND)


def cpu_kernels(
    config: Config, device: torch.device, note: Callable[[str], None]
) -> AbstractContextManager[None]:
    """Within it, models use the fused CPU kernels where those fit."""
    loaded, plain = None, device.type == "cpu" and config.precision == "fp32" and not config.compile
    # A bias before a BatchNorm has a gradient of pure rounding, which Adam turns into real steps. Other
    # rounding would therefore move such a run's validation loss from the first steps on.
    if config.kernels and plain and not any(method.about.batch_statistics for method in config.methods):
        try:
            loaded = library.load()
        except library.Unavailable as reason:
            note(f"Steps are slower without the fused CPU kernels: {reason}. kernels=false hides this note.")
    return library.using(loaded)


@contextmanager
def cpu_for_training(threads: int | None) -> Iterator[None]:
    _keep_freed_memory()
    # A dead run is full of numbers under 1e-38, which are slow. A gradient that small reads as 0: vanished.
    torch.set_flush_denormal(True)
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)


def _keep_freed_memory() -> None:
    """glibc returns the activations' memory to the system after each backward, and faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        # Or each thread would keep its own freed memory, which the other could not use.
        mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """The reverse, where memory counts for more than time. Gathered or recomputed blocks leave holes in the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 64 << 10)


def seed_dropout(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe(device: torch.device, ranks: int) -> Environment:
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "normlab": __version__,
        "device": device.type,
        "hardware": hardware(device),
        "threads": torch.get_num_threads(),
        "kernels": library.is_active(),
        "ranks": ranks,
    }
