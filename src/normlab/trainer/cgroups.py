"""The limits that a container or a cluster's job puts on this process."""

from pathlib import Path, PurePosixPath

_MOUNT, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    return [limit for found in _numbers("memory", "memory.max", "memory.limit_in_bytes") for limit in found]


def core_limits() -> list[float]:
    quotas = _numbers("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [found[0] / found[1] for found in quotas if len(found) == 2]


def _numbers(controller: str, *names: str) -> list[list[int]]:
    """What these files hold in the process's group and in each above it: Slurm limits a job, not its tasks."""
    # Version 2 has one tree, listed without a controller. Version 1 has a tree for each.
    trees = {"": _MOUNT, controller: _MOUNT / controller}
    folders = set(trees.values())
    for _, listed, path in (line.split(":", 2) for line in _read(_OWN).splitlines()):
        group = PurePosixPath(path.lstrip("/"))
        folders |= {
            trees[one] / part for one in trees.keys() & listed.split(",") for part in (group, *group.parents)
        }
    return [
        [int(word) for name in names for word in _read(folder / name).split() if word.isdigit()]
        for folder in folders
    ]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
