"""Sweeps on a one-node Slurm cluster that the tests start on loopback, with its own keys, ports and folders."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import normlab
from stored_runs import assert_same_history
from support import QUICK, child_env

pytestmark = pytest.mark.slurm
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=32000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
LAUNCHER = ["hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null", "hydra.launcher.cpus_per_task=1"]
LONG = [*QUICK, "steps=1500", "checkpoint.every=0", "threads=1"]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert os.geteuid() == 0 and shutil.which("slurmctld"), "These tests need root, slurm-wlm and munge."
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = one.getsockname()[1], other.getsockname()[1]
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIG.format(host=host, home=home, ports=ports))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(home / "slurm.conf"))
        subprocess.run(["mungekey", "--keyfile", home / "munge.key"], check=True)
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        munge = ["munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files]
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            until((home / "munge.socket").exists)
        until(lambda: "idle" in slurm("sinfo", "--noheader", "--format=%T"))
        yield
        slurm("scancel", "--me")
        until(lambda: not slurm("squeue", "--noheader"))


def sweep(out, *settings):
    command = [sys.executable, "-m", "normlab", "train", "-m", *settings, *LAUNCHER, f"out={out}"]
    return subprocess.Popen(
        command, env=child_env(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def job_in_training(out):
    until(lambda: any(path.stat().st_size > 2000 for path in out.glob("*/history/steps*")))
    return slurm("squeue", "--noheader", "--states=RUNNING", "--format=%i")


def test_a_sweep_trains_every_run(tmp_path):
    printed, _ = (command := sweep(tmp_path, *QUICK, "seed=0,1")).communicate(timeout=300)
    assert command.returncode == 0, printed
    assert [run.summary["status"] for run in normlab.load_runs(tmp_path)] == ["finished"] * 2


def test_a_job_that_is_warned_saves_is_requeued_and_ends_as_an_unbroken_one(tmp_path):
    command = sweep(tmp_path / "cluster", *LONG)
    slurm("scancel", "--signal=USR2", job := job_in_training(tmp_path / "cluster"))
    until(lambda: slurm("squeue", "--noheader", "--states=PENDING"))
    [run] = normlab.load_runs(tmp_path / "cluster")
    assert run.summary["status"] == "interrupted" and 0 < max(run.checkpoints) < 1500
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    printed, _ = command.communicate(timeout=300)
    assert command.returncode == 0, printed
    assert_same_history(normlab.Run(run.path), normlab.train([*LONG, f"out={tmp_path / 'here'}"]))


@pytest.mark.parametrize("ending", ["cancelled", "pre-empted"])
def test_a_job_that_will_not_run_again_ends_the_sweep_and_keeps_its_steps(tmp_path, ending):
    command = sweep(tmp_path, *LONG, "steps=100000")
    job = job_in_training(tmp_path)
    urgent = ["sbatch", "--partition=urgent", f"--output={tmp_path}/urgent", "--wrap=true"]
    slurm(*(["scancel", job] if ending == "cancelled" else urgent))
    printed, _ = command.communicate(timeout=300)
    assert command.returncode == 1 and "ended without a result" in printed
    [run] = normlab.load_runs(tmp_path)
    assert run.summary["status"] == "interrupted" and run.checkpoints
