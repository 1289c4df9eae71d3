import pytest

from normlab.sweeps.slots import Hardware, Slot, slots, usable_cores, visible_gpus
from normlab.trainer import cgroups, limits
from support import configure

FOUR_GPUS = Hardware(16, ["0", "1", "2", "3"])


@pytest.mark.parametrize(
    ("settings", "hardware", "expected"),
    [
        ([], Hardware(8), [Slot(1)] * 8),
        (["threads=3"], Hardware(8), [Slot(3)] * 2),
        (["threads=16"], Hardware(8), [Slot(16)]),
        (["jobs=2"], Hardware(8), [Slot(4)] * 2),
        (["jobs=3", "threads=5"], Hardware(2), [Slot(5)] * 3),
        ([], FOUR_GPUS, [Slot(4, gpu) for gpu in "0123"]),
        (["jobs=8"], FOUR_GPUS, [Slot(2, gpu) for gpu in "01230123"]),
        (["jobs=2"], FOUR_GPUS, [Slot(8, gpu) for gpu in "01"]),
        (["device=cpu"], FOUR_GPUS, [Slot(1)] * 16),
        ([], Hardware(8, mps=True), [Slot(1)] * 8),
        (["size=base"], Hardware(8, mps=True), [Slot(8)]),
        (["device=mps"], Hardware(8, mps=True), [Slot(8)]),
        (["device=cpu"], Hardware(8, mps=True), [Slot(1)] * 8),
    ],
)
def test_the_machine_is_shared_out(settings, hardware, expected):
    assert slots(configure(*settings), hardware) == expected


def test_gpus_keep_the_names_that_the_user_allowed(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible_gpus(2) == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-8f3a,-1,2")
    assert visible_gpus(2) == ["5", "GPU-8f3a"]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "400000 100000"}, 4),
        ({"cpu.max": "20000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(64), raising=False)
    assert usable_cores() == cores


@pytest.mark.parametrize(
    ("listed", "tree", "file", "unlimited"),
    [("0::", "", "memory.max", "max"), ("4:cpuset,memory:", "memory", "memory.limit_in_bytes", 1 << 62)],
)
def test_the_memory_limit_of_a_slurm_job_holds_for_its_tasks(
    tmp_path, monkeypatch, listed, tree, file, unlimited
):
    for group, limit in {"job_7/step_0/task_0": unlimited, "job_7": 5000, "job_8": 10, "": unlimited}.items():
        (folder := tmp_path / tree / "slurm" / group).mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(f"{limit}\n")
    (tmp_path / "own").write_text(f"5:pids:/slurm/job_8\n{listed}/slurm/job_7/step_0/task_0\n")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "_OWN", tmp_path / "own")
    assert limits.total_memory() == limits.usable_memory() == 5000
