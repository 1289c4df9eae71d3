"""What sweeps and studies refuse, skip and tell apart."""

import shutil

import pytest

from normlab import load_runs
from normlab.cli.main import main
from normlab.sweeps.grid import expand
from normlab.sweeps.jobs import sweep_name
from processes import train
from support import QUICK, ROOT

# With Hydra's basic launcher no workers have to start.
BRIEF = [*QUICK, "depth=1", "steps=2", "device=cpu", "hydra/launcher=basic"]
STUDY = """
study:
  question: Does it fall?
  design: Two rates.
  tune: {rates: [1e-3, 1e-2]}
  claims: [{claim: It does, refuted_if: not., checks: [{label: Loss, of: {norm.groups: 2}, below: 9}]}]
norm: groupnorm
seed: 1
grid: {norm.groups: [2, 5]}
"""


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    return (tmp_path / "experiments" / "mine.yaml").write_text


def test_sweeps_over_two_columns_of_one_file_do_not_share_a_page():
    def name(*settings):
        return sweep_name(expand(["data.path=reviews.csv", "seed=0,1", *settings]).configs)

    assert (
        name("data.column=title") != name("data.column=body") == name("data.column=body", "out=x", "jobs=3")
    )


def test_a_sweep_whose_models_all_refuse_is_bad_configuration(tmp_path):
    code, output = train("-m", *BRIEF, "norm=groupnorm", "norm.groups=5", "seed=0,1", f"out={tmp_path}")
    assert (code, "No combination of these settings can run.\nnorm.groups=5 does not" in output) == (
        2,
        True,
    ), output


def test_a_study_goes_on_without_a_cell_whose_model_refuses(experiment):
    experiment(STUDY)
    code, output = train("experiment=mine", *BRIEF)
    assert (code, "2 runs skipped: norm.groups=5 does not" in output) == (0, True), output
    assert [run.config["norm.groups"] for run in load_runs()] == [2, 2, 2]


def test_a_study_is_refused_where_it_would_not_run_as_asked(experiment, monkeypatch, capsys):
    experiment(STUDY.replace("tune: {rates: [1e-3, 1e-2]}", "scan: true"))
    assert main(["train", "experiment=mine", "hydra/launcher=slurm"]) == 2
    assert "hydra/launcher=slurm has no effect" in capsys.readouterr().err
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert main(["train", "experiment=mine"]) == 2
    assert "under torchrun" in capsys.readouterr().err


def test_a_skipped_part_is_named_although_one_run_is_left(experiment, capsys):
    experiment("objective: clm\nparts: {a: {norm: batchnorm}, b: {norm: rmsnorm}}")
    assert not expand(["experiment=mine"]).is_one_run
    assert main(["train", "--cfg", "experiment=mine"]) == 0
    assert "Skipped: norm=batchnorm" in capsys.readouterr().err


def test_any_cell_of_an_experiment_can_be_run_alone(experiment):
    experiment("init_std: 0.1\ngrid: {init: [xavier, normal]}")
    grid = expand(["experiment=mine", "init=xavier"], sweep=False)
    assert grid.is_one_run
    assert grid.configs[0].flat() == expand(["experiment=mine"]).configs[0].flat()
    assert main(["train", "--cfg", "experiment=mine", "init=xavier", "init_std=0.2"]) == 2


def test_a_run_from_a_sweep_resumes_without_the_sweeps_jobs(tmp_path, capsys):
    run = shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "run")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("jobs: auto", "jobs: 4"))
    assert main(["train", "--cfg", f"resume={run}"]) == 0
    assert "jobs: auto" in capsys.readouterr().out
    assert main(["train", "--cfg", "-m", "jobs=4"]) == 0
