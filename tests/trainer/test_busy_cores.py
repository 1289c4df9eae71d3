import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from normlab.trainer import busy_cores, machine

pytestmark = pytest.mark.skipif(
    not (Path("/proc/self/schedstat").exists() and busy_cores._has_gnu_openmp()),
    reason="This needs Linux and GNU OpenMP.",
)


def threads():
    return set(Path("/proc/self/task").iterdir())


def compute_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline


@contextmanager
def another_program_on_this_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    other = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        other.kill()
        other.wait()
        os.sched_setaffinity(0, cores)


def test_threads_outnumber_the_cores_only_while_another_program_competes_and_no_sum_changes():
    x, cores = torch.randn(1 << 20, generator=torch.Generator().manual_seed(0)), len(os.sched_getaffinity(0))
    with machine.cpu_for_training(threads=2):
        total, before = x.sum(), threads()
        # Other tests may have kept the cores busy already, but a sleeping thread waits for none.
        time.sleep(0.5)
        before &= threads()
        with another_program_on_this_core():
            compute_until(lambda: len(threads() - before) >= cores)
            assert x.sum() == total
        compute_until(lambda: time.sleep(0.5) or not threads() - before)


def test_one_thread_has_nobody_to_wait_for_and_needs_no_watcher():
    before = threads()
    with machine.cpu_for_training(threads=1):
        assert not threads() - before
