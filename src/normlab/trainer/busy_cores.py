"""While other programs hold the cores, PyTorch's threads sleep as they wait for each other.

They normally spin. That is faster on a quiet machine, and several times slower on a busy one, where a thread spins
on the core that its partner needs. GNU OpenMP reads its spin count only at start-up, but spins far less whenever it
has more threads than the machine has cores. So a team of idle threads switches spinning off, and no sum changes.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_LOOK_EVERY_S = 0.2
# The share of its time that the training thread spends waiting for a core.
_BUSY_SHARE = 0.1
_OMP_PAUSE_SOFT = 1


@contextmanager
def yielding_to_other_programs() -> Iterator[None]:
    schedstat = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if torch.get_num_threads() == 1 or not schedstat.exists() or not _has_gnu_openmp():
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(schedstat, done), name="normlab-busy-cores")
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _has_gnu_openmp() -> bool:
    """LLVM's and Intel's libraries offer the same functions, but spin by other rules."""
    process = ctypes.CDLL(None)
    return hasattr(process, "omp_pause_resource_all") and not hasattr(process, "kmp_set_blocktime")


def _watch(schedstat: Path, done: threading.Event) -> None:
    """The idle team belongs to this thread, and ends with it."""
    process, before = ctypes.CDLL(None), _waited_s(schedstat)
    while not done.wait(_LOOK_EVERY_S):
        now = _waited_s(schedstat)
        if now - before > _BUSY_SHARE * _LOOK_EVERY_S:
            # Each thread of the team calls free(NULL), which does nothing.
            process.GOMP_parallel(process.free, None, len(os.sched_getaffinity(0)) + 1, 0)
        else:
            process.omp_pause_resource_all(_OMP_PAUSE_SOFT)
        before = now


def _waited_s(schedstat: Path) -> float:
    return int(schedstat.read_text().split()[1]) / 1e9
