"""Real processes for the tests: started, watched, signalled, and compared by what they leave."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from normlab import load_runs
from normlab.cli.main import main
from normlab.runs import Run
from normlab.sweeps.processes import process_context
from support import ROOT, child_env

PATIENCE_S = 240


@contextlib.contextmanager
def started(*arguments, cwd=None, program=("-m", "normlab"), **env):
    """The command in a session of its own. Whatever it has left running is killed afterwards."""
    command = [sys.executable, *program, *map(str, arguments)]
    with psutil.Popen(
        command,
        cwd=cwd,
        env=child_env(**env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for one in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        one.kill()


class Forked:
    """The command in a process forked from one that has imported torch, which saves seconds each time."""

    def __init__(self, *arguments, file_size=None, prepare=None, **env):
        """`prepare` is called in the new process, before the command."""
        context = process_context()
        descriptor, self._log = tempfile.mkstemp()
        os.close(descriptor)
        command = list(map(str, arguments))
        self._process = context.Process(
            target=_run, args=(command, child_env(**env), self._log, file_size, prepare)
        )
        self._process.start()

    def signal(self, number):
        # The fork server reaps the process before it tells us, so one that seems alive may be gone.
        with contextlib.suppress(ProcessLookupError):
            if self.alive:
                os.kill(self._process.pid, number)

    @property
    def alive(self):
        return self._process.is_alive()

    def finish(self):
        self._process.join(PATIENCE_S)
        self._process.kill()
        output = Path(self._log).read_text()
        Path(self._log).unlink()
        return self._process.exitcode, output


def _run(command, env, log, file_size, prepare):
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    if prepare:
        prepare()
    sys.exit(main(command))


def train(*arguments, **options):
    return Forked("train", *arguments, **options).finish()


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return str(free.getsockname()[1])


def on_ranks(count, *arguments, **options):
    """With the environment that torchrun would give them."""
    shared = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [
        Forked(*arguments, RANK=rank, LOCAL_RANK=rank, **shared, **options) for rank in map(str, range(count))
    ]


def two_ranks(*arguments, **options):
    return on_ranks(2, *arguments, **options)


def finish(process):
    output, _ = process.communicate(timeout=PATIENCE_S)
    return process.returncode, output


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def runs_in(out):
    return [Run(path.parent) for path in sorted(out.glob("*/summary.json"))]


def only_run(out):
    [run] = load_runs(out)
    return run


def with_faults(folder, monkeypatch):
    """Work in a user's project, whose norm=faulty fails on demand. Returns the file that arms it."""
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    (folder / "configs" / "norm").mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "faulty_norm.py", folder)
    (folder / "configs" / "norm" / "faulty.yaml").write_text("_target_: faulty_norm.Faulty\nfault: nothing\n")
    (folder / "armed").touch()
    return folder / "armed"


def slowed(count=1):
    """The processes of the runs that norm.fault=slow holds back."""
    until(lambda: len(list(Path().glob("slow-*"))) >= count)
    return [psutil.Process(int(path.name.removeprefix("slow-"))) for path in Path().glob("slow-*")]


def forget_slowed():
    for path in Path().glob("slow-*"):
        path.unlink()


def last_state(run):
    from normlab.trainer import checkpoints

    state = checkpoints.load(run.checkpoints[max(run.checkpoints)])
    moments = {f"{name} {key}": t for name, own in state["optimizer"].items() for key, t in own.items()}
    return {name: tensor.numpy() for name, tensor in (state["model"] | moments).items()}


def assert_identical(run, other):
    """History, weights, moments and verdict, bit for bit."""
    assert _history(run) == _history(other)
    np.testing.assert_equal(last_state(run), last_state(other))
    for key in ("status", "outcome", "findings", "steps_done", "val_loss"):
        assert run.summary[key] == other.summary[key]


def _history(run):
    assert run.tables
    return {table.path.name: table.path.read_bytes() for table in run.tables}
