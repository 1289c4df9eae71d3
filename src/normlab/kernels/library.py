"""Compile the C files in c/, once, and call them."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from normlab.data import cache as disk_cache
from normlab.errors import DataError

# The kernels take widths in multiples of this.
TILE = 16
_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]
INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
_VECTOR_FLAGS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]}
# Apple's compiler has no OpenMP, so there the kernels run on one thread.
_FLAGS += ["-fopenmp"] * (sys.platform == "linux")
_active: ctypes.CDLL | None = None


class Unavailable(Exception):
    """The kernels cannot be built or loaded here."""


@cache
def load(instructions: str = INSTRUCTIONS) -> ctypes.CDLL:
    sources = sorted(Path(__file__).parent.glob("c/*.[ch]"))
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise Unavailable(f"CC={os.environ['CC']} is not a command ({str(error).lower()})") from error
    command = [*compiler, *_FLAGS, *_VECTOR_FLAGS.get(instructions, [])]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = disk_cache.entry(digest, command, sys.platform, platform.machine(), kind="kernels")

    def build(scratch: Path) -> None:
        files = [str(path) for path in sources if path.suffix == ".c"]
        try:
            subprocess.run(
                [*command, *files, "-lm", "-o", scratch / "kernels.so"], check=True, capture_output=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"the C compiler `{command[0]}` is missing or failed") from error

    try:
        disk_cache.ensure(folder, build)
        library = ctypes.CDLL(str(folder / "kernels.so"))
    except (DataError, OSError) as error:
        raise Unavailable(str(error)) from error
    return library


@contextmanager
def using(library: ctypes.CDLL | None) -> Iterator[None]:
    """Outside this context models run on PyTorch alone, so that its transforms and second derivatives work."""
    global _active
    before, _active = _active, library
    try:
        yield
    finally:
        _active = before


def is_active() -> bool:
    return _active is not None


def takes(x: Tensor) -> bool:
    return _active is not None and x.dtype is torch.float32 and x.is_cpu and type(x) in (Tensor, nn.Parameter)


def run(kernel: str, structure: bytes) -> None:
    if getattr(_active, kernel)(ctypes.c_long(torch.get_num_threads()), structure):
        raise MemoryError(f"The {kernel} kernel could not allocate its working memory.")
