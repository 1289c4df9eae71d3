"""A run is found again only while every file that its methods loaded is as it was."""

import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from normlab import Run, load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.runs import plugins
from normlab.runs.folder import write_json
from processes import assert_identical
from support import QUICK, normlab

SETTINGS = [
    *QUICK,
    "recipe=classic",
    "depth=1",
    "steps=4",
    "probe.every=0",
    "threads=1",
    "out=runs",
    "norm=mine",
]
METHOD = """
import importlib, json, os, runpy, sys
from pathlib import Path
import numpy, normlab, torch

HERE = Path(__file__).parent

def gain(source):
{body}

class Mine(normlab.Norm):
    def __init__(self, width, source):
        super().__init__()
        self.source, self.gain = source, 1.0

    def set_progress(self, steps_done, steps):
        # Late, so that neither importing nor building the model shows it.
        if steps_done >= 2:
            self.gain = gain(self.source)

    def forward(self, x):
        return self.gain * torch.layer_norm(x, x.shape[-1:])
"""
IMPORTS = "import knobs\nreturn knobs.GAIN"
# The body of `gain`, the YAML's parameter, and the file that holds the number.
ROUTES = {
    "getattr": ("import knobs\nreturn getattr(knobs, 'GA' + 'IN')", "none", "knobs.py"),
    "importlib": ("return importlib.import_module('kno' + 'bs').GAIN", "none", "knobs.py"),
    "a package": ("return importlib.import_module('pack.knobs').GAIN", "none", "pack/knobs.py"),
    "sys.path": (f"sys.path.insert(0, str(HERE.parent / 'lib'))\n{IMPORTS}", "none", "../lib/knobs.py"),
    "another folder on the path": (IMPORTS, "none", "../path/knobs.py"),
    "a parameter's module": ("return importlib.import_module(source).GAIN", "knobs", "knobs.py"),
    "a parameter's file": ("return float(Path(source).read_text())", "../gain", "../gain"),
    "runpy": ("return runpy.run_path(source + '.py')['GAIN']", "knobs", "knobs.py"),
    "json": ("return json.loads((HERE / (source + '.json')).read_text())", "gain", "gain.json"),
    "a library's reader": ("return float(numpy.loadtxt(source + '.txt'))", "gain", "gain.txt"),
    "a reader outside Python": ("return float(os.popen('cat ' + 'gain.txt').read())", "none", "gain.txt"),
}  # fmt: skip


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "path")])


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def method(body, source="none", home="."):
    write("configs/norm/mine.yaml", f"_target_: watched.Mine\nsource: {source}\n")
    write(f"{home}/watched.py", METHOD.format(body=textwrap.indent(body, "    ")))


def put(name, gain):
    """Each version has the same size, and may have the same second: cached bytecode cannot tell them apart."""
    write(name, f"GAIN = {gain}\n" if name.endswith(".py") else f"{gain}\n")


def train(*settings):
    """The runs that the command adds."""
    before = set(Path("runs").glob("*/summary.json"))
    assert main(["train", *(settings if "resume=" in str(settings) else (*SETTINGS, *settings))]) == 0
    return [Run(path.parent) for path in sorted(set(Path("runs").glob("*/summary.json")) - before)]


def half_finished():
    [run] = train("checkpoint.every=1")
    run.checkpoints[4].unlink()
    write_json(run.path / "summary.json", run.summary | {"status": "running"})
    return run


@pytest.mark.parametrize("route", ROUTES)
def test_an_edit_trains_anew_and_undoing_it_finds_the_old_run(route, capsys):
    body, source, file = ROUTES[route]
    method(body, source)
    put(file, 1.0)
    [old] = train()
    assert train() == []
    put(file, 3.0)
    [new] = train()
    assert f"{file} has changed" in capsys.readouterr().out
    assert new.summary["val_loss"] != old.summary["val_loss"]
    assert new.summary["code_hash"] != old.summary["code_hash"]
    put(file, 1.0)
    assert train() == [] and f"Run: {old.path}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("body", "file"),
    [
        ("try:\n    import knobs\nexcept ImportError:\n    return 1.0\nreturn knobs.GAIN", "knobs.py"),
        ("file = HERE / 'gain.txt'\nreturn float(file.read_text()) if file.exists() else 1.0", "gain.txt"),
        ("return 1.0 + sum(float(file.read_text()) for file in (HERE / 'parts').iterdir())", "parts/a"),
    ],
    ids=["an optional module", "an optional file", "a folder's files"],
)
def test_a_file_that_appears_trains_anew(body, file):
    method(body)
    Path("parts").mkdir()
    [old] = train()
    assert train() == []
    put(file, 3.0)
    [new] = train()
    assert new.summary["val_loss"] != old.summary["val_loss"]


def test_another_file_under_a_modules_name_trains_anew():
    method(IMPORTS)
    put("../path/knobs.py", 1.0)
    put("../other/knobs.py", 3.0)
    [old] = train()
    sys.path.insert(0, str(Path("../other").resolve()))
    [new] = train()
    assert new.summary["val_loss"] != old.summary["val_loss"]


def test_an_installed_package_counts_whole():
    method("from .knobs import GAIN\nreturn GAIN", home="../site-packages/pack")
    write("configs/norm/mine.yaml", "_target_: pack.watched.Mine\nsource: none\n")
    sys.path.insert(0, str(Path("../site-packages").resolve()))
    for gain, added in ((1.0, 1), (1.0, 0), (30.0, 1)):
        put("../site-packages/pack/knobs.py", gain)
        # As in a new process.
        plugins._whole.cache_clear()
        assert len(train()) == added
        for name in [name for name in sys.modules if name.partition(".")[0] == "pack"]:
            del sys.modules[name]
    assert len({run.summary["val_loss"] for run in load_runs("runs")}) == 2


def test_other_files_a_log_and_a_move_change_nothing(monkeypatch):
    method(f"with open('log.txt', 'a') as log:\n    log.write('step')\n{IMPORTS}")
    put("knobs.py", 2.0)
    train()
    put("unused.py", 1.0)
    sys.path.remove(str(Path.cwd()))
    monkeypatch.chdir(shutil.copytree(".", "../moved"))
    assert train() == []
    train("seed=1")
    comparison = compare(load_runs("runs"))
    assert (comparison.keys, comparison.warnings, comparison.groups[0].loss.n) == ([], [], 2)


@pytest.mark.parametrize("summary", ["kept", "lost"])
def test_a_half_finished_run_goes_on_only_with_its_own_code(summary, capsys):
    method(IMPORTS)
    put("knobs.py", 1.0)
    old = half_finished()
    if summary == "lost":
        (old.path / "summary.json").unlink()
    put("knobs.py", 3.0)
    [new] = train()
    assert new.name != old.name and "Resuming" not in capsys.readouterr().out
    put("knobs.py", 1.0)
    train()
    assert "Resuming after step 3" in capsys.readouterr().out
    resumed = Run(old.path)
    assert all(resumed.summary[key] == old.summary[key] for key in ("code_hash", "val_loss", "notes"))


def test_a_run_that_two_versions_trained_passes_for_neither():
    method(IMPORTS)
    put("knobs.py", 1.0)
    old = half_finished()
    put("knobs.py", 3.0)
    assert train(f"resume={old.path}") == []
    assert any("steps after 3 use the new code" in note for note in Run(old.path).summary["notes"])
    for gain in (1.0, 3.0):
        put("knobs.py", gain)
        assert len(train()) == 1
    assert len({run.summary["code_hash"] for run in load_runs("runs")}) == 3


def test_a_file_that_changes_during_the_run_is_not_taken_for_either_version():
    method("found = float(Path(source).read_text())\nos.system('echo 3.0 > gain')\nreturn found", "gain")
    put("gain", 1.0)
    [mixed] = train()
    [steady] = train()
    assert mixed.summary["code_hash"] != steady.summary["code_hash"]
    put("gain", 1.0)
    assert len(train()) == 1


def test_a_branch_knows_its_own_code_and_its_parents():
    method(IMPORTS)
    put("knobs.py", 1.0)
    [parent] = train("checkpoint.every=1")
    branching = (f"resume={parent.path}", "resume_step=3")
    [same] = train(*branching)
    assert_identical(same, parent)
    assert (same.summary["code_hash"], same.summary["notes"]) == (parent.summary["code_hash"], [])
    put("knobs.py", 3.0)
    [edited], [afresh] = train(*branching), train()
    assert train(*branching) == []
    assert any("differs from the parent's" in note for note in edited.summary["notes"])
    assert len({run.summary["code_hash"] for run in (parent, edited, afresh)}) == 3


def test_a_sweep_and_a_single_run_agree_on_what_was_loaded():
    method("import knobs\nreturn knobs.GAIN * json.loads((HERE / (source + '.json')).read_text())", "gain")
    put("knobs.py", 1.0)
    put("gain.json", 1.0)
    [single] = train("seed=0")
    swept = normlab("train", "-m", *SETTINGS, "seed=0,1", "jobs=1", "device=cpu")
    assert swept.returncode == 0 and "Already finished: 1 of 2" in swept.stdout, swept.stdout + swept.stderr
    assert {run.summary["code_hash"] for run in load_runs("runs")} == {single.summary["code_hash"]}
    put("gain.json", 3.0)
    assert len(train("-m", "seed=0,1", "jobs=1", "device=cpu")) == 2
    comparison = compare(load_runs("runs"))
    assert comparison.keys == ["code"] and [group.loss.n for group in comparison.groups] == [2, 2]
    assert np.ptp([group.loss.mean for group in comparison.groups]) > 0
    # Code is copied into the run, and data, which may be private, is not.
    assert sorted(path.name for path in single.path.glob("plugins/*/*")) == ["knobs.py.txt", "watched.py.txt"]
