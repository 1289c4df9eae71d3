"""The real submitit, with scripts in place of Slurm's commands. test_real_slurm.py has a real cluster."""

import os
import re
import sys

import pytest
from hydra.core.plugins import Plugins

from normlab.cli.main import main
from normlab.sweeps import launcher
from support import QUICK

submitit = pytest.importorskip("submitit")

# Like a cluster with the default MaxArraySize, and with room for so many arrays.
SBATCH = """\
import pathlib, re, sys
here, script = pathlib.Path(sys.argv[0]).parent, pathlib.Path(sys.argv[1]).read_text()
number = len(list(here.glob("script-*"))) + 1
if int(re.search(r"array=0-(\\d+)", script)[1]) > 1000:
    sys.exit("sbatch: error: Invalid job array specification")
if number > int((here / "room").read_text()):
    sys.exit("sbatch: error: QOSMaxSubmitJobPerUserLimit")
(here / f"script-{number}").write_text(script)
print("Submitted batch job", number)
"""
# Gives the next of the answers, and keeps the last.
SQUEUE = """\
import pathlib, sys
file = pathlib.Path(sys.argv[0]).parent / "answers"
answers = file.read_text().split(",")
file.write_text(",".join(answers[1:] or answers))
sys.exit("Socket timed out") if answers[0] == "down" else print(*answers[0].split(), sep="\\n")
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name, script in {"srun": "", "sbatch": SBATCH, "squeue": SQUEUE}.items():
        (tmp_path / name).write_text(f"#!{sys.executable} -S\n{script}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "room").write_text("9")
    (tmp_path / "answers").write_text("")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(launcher, "_SQUEUE_EVERY_S", 0)
    monkeypatch.setattr(launcher, "_POLL_S", 0.06)
    monkeypatch.setattr(launcher, "_LOOKS_PER_S", 1e6)
    return tmp_path


def sweep(cluster, seeds, *options):
    return main(
        ["train", "-m", *QUICK, f"seed=range({seeds})", f"out={cluster}", "hydra/launcher=slurm", *options]
    )


def arrays(cluster):
    """The size of each, and how many of its jobs may run at once."""
    found = [re.search(r"array=0-(\d+)%(\d+)", path.read_text()) for path in sorted(cluster.glob("script-*"))]
    return [(int(match[1]) + 1, int(match[2])) for match in found]


def test_a_sweep_waits_while_its_jobs_are_queued_or_the_controller_is_down(cluster, capsys):
    (cluster / "answers").write_text("1 1 17,down,17 1,17,unread")
    assert sweep(cluster, 2) == 1
    assert (cluster / "answers").read_text() == "unread"
    assert "2 runs failed: The job ended without a result" in capsys.readouterr().out


def test_more_jobs_than_an_array_holds_are_split_and_share_the_limit_on_running_jobs(cluster):
    context, settings = launcher._compose(["hydra/launcher=slurm", f"hydra.sweep.dir={cluster}"])
    slurm = Plugins.instance().instantiate_launcher(context, abs, settings)
    with launcher._outlasting_failures(slurm, lambda: True):
        executor = submitit.AutoExecutor(cluster / "logs", cluster="slurm")
        executor.map_array(abs, range(1002))
    assert arrays(cluster) == [(501, 32), (501, 32)]
    assert len(list(cluster.glob("logs/*_submitted.pkl"))) == 1002


def test_a_refused_array_does_not_abandon_those_in_the_queue(cluster, monkeypatch, capsys):
    monkeypatch.setattr(launcher, "_LARGEST_ARRAY", 2, raising=False)
    (cluster / "room").write_text("1")
    (cluster / "answers").write_text("1,1,1,,unread")
    assert sweep(cluster, 4) == 1
    assert (cluster / "answers").read_text() == "unread"
    assert "QOSMaxSubmitJobPerUserLimit" in capsys.readouterr().out
