"""Any task in the pool's worker processes."""

import os

import psutil
import pytest

from normlab.errors import DataError, NormlabError
from normlab.sweeps import worker
from normlab.sweeps.pool import map_configs
from normlab.sweeps.slots import Slot
from pool_tasks import describe
from support import configure


def configs(*depths):
    return [configure(f"depth={depth}", "device=cpu", "jobs=2", "threads=3") for depth in depths]


def test_each_configuration_gets_a_process_and_its_own_result():
    notes = []
    results = dict(map_configs(describe, configs(1, 3, 2), notes.append))
    assert [results[index][:2] for index in range(3)] == [(1, 3), (3, 3), (2, 3)]
    assert len({os.getpid(), *(result[2] for result in results.values())}) == 4
    assert sorted(notes) == ["depth 1", "depth 2", "depth 3"]


def test_a_task_sees_only_the_gpu_of_its_slot(monkeypatch):
    # A forked worker starts sooner, and there is no GPU to mind.
    monkeypatch.setattr(worker, "process_context", lambda on_gpu, real=worker.process_context: real())
    results = dict(map_configs(describe, configs(2, 1), print, free=[Slot(1, "GPU-a"), Slot(1, "GPU-b")]))
    assert [results[index][3] for index in range(2)] == ["GPU-a", "GPU-b"]


@pytest.mark.parametrize(
    ("depth", "kind", "cause"), [(10, DataError, "on purpose"), (11, NormlabError, "depth=11 died.*memory")]
)
def test_a_failing_task_is_reported_and_ends_the_others(depth, kind, cause):
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(kind, match=cause):
        list(map_configs(describe, configs(12, depth), print))
    started = set(psutil.Process().children(recursive=True)) - before
    assert all(process.ppid() == os.getpid() for process in started)
