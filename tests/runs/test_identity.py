"""What renames a run, and what must not."""

import sys
import uuid

import pytest

from normlab import Run, load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.config.keys import FIELDS
from normlab.runs.identity import code_hash, run_name
from support import QUICK, configure

SOURCE = """
import normlab
from helpers_UNIQUE import gain

POWER = 2

class Mine(normlab.Norm):
    def __init__(self, width):
        super().__init__()

    def forward(self, x):
        return gain() * x / x.pow(POWER).mean(-1, keepdim=True).sqrt()
"""
HELPERS = "def gain():\n    return 1.0\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes norm=mine into a user's folder, under module names that no other test has imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    unique = uuid.uuid4().hex

    def write(source=SOURCE, helpers=HELPERS, name="mine"):
        (tmp_path / "configs" / "norm").mkdir(parents=True, exist_ok=True)
        (tmp_path / "configs" / "norm" / f"{name}.yaml").write_text(f"_target_: mine_{unique}.Mine")
        (tmp_path / f"mine_{unique}.py").write_text(source.replace("UNIQUE", unique))
        (tmp_path / f"helpers_{unique}.py").write_text(helpers)
        return code_hash(configure(f"norm={name}"))

    return write


def test_the_name_of_the_classic_run_never_changes():
    """A new setting without a neutral value would rename every stored run."""
    assert run_name(configure("recipe=classic"), "text") == "pre-layernorm-d6-lr0.001-s0-3fa23233"


def test_any_edit_of_the_methods_file_renames_its_runs(write):
    assert write() == write() != write(SOURCE + "# A remark.")


@pytest.mark.parametrize(
    "method", ["placement=keel placement.alpha", "attention.kv_heads", "norm=dyt norm.alpha"]
)
def test_one_value_has_one_name_however_it_is_spelt(method):
    assert len({run_name(configure(*f"{method}={value}".split()), "") for value in ("1", "1.0")}) == 1


def test_the_default_recipe_has_no_word_in_the_slug():
    assert run_name(configure(), "").startswith("pre-layernorm-d6-")
    assert "-modern-d6-" in run_name(configure("recipe=modern"), "")


def test_a_run_keeps_its_plugin_and_compare_tells_versions_apart(write, tmp_path, capsys):
    for seed, addition in enumerate(["", "", "POWER = 4"]):
        write(SOURCE + addition)
        assert main(["train", *QUICK, "steps=2", "norm=mine", f"seed={seed}"]) == 0
    assert main(["train", *QUICK, "steps=2"]) == 0
    shipped, *mine = load_runs("results/runs")
    [copy] = mine[2].path.glob("plugins/*/mine_*.py.txt")
    assert copy.read_text().endswith("POWER = 4") and not list(mine[2].path.rglob("*.py"))
    same = compare([shipped, *mine[:2]])
    assert (same.keys, same.warnings) == (["norm"], [])
    split = compare(mine)
    assert split.keys == ["code"] and "--pool-code" in split.warnings[0]
    capsys.readouterr()
    assert main(["compare", "--pool-code", "--format", "csv", *(str(run.path) for run in mine)]) == 0
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 2 and "pooled as asked" in printed.err


def test_a_run_of_the_users_namesake_is_never_taken_for_the_shipped_one(write, tmp_path, monkeypatch, capsys):
    write(name="rmsnorm")
    settings = ["train", *QUICK, "steps=2", "norm=rmsnorm", f"out={tmp_path / 'runs'}"]
    assert main(settings) == 0
    [own] = load_runs(tmp_path / "runs")
    monkeypatch.chdir(tmp_path / "runs")
    assert main(["train", f"resume={own.path}", "steps=4"]) == 2
    assert "own norm=rmsnorm" in capsys.readouterr().err
    assert main(settings) == 0
    assert compare(load_runs(tmp_path / "runs")).keys == ["code"]


@pytest.mark.parametrize(
    ("setting", "renames"),
    [
        ("judge.margin=0.5", [False, True]),
        ("judge.dead_ratio=10", [False, True]),
        ("judge.jump=9", [False, False]),
    ],
)
def test_a_threshold_renames_a_run_only_if_it_can_stop_it(setting, renames):
    names = [
        [run_name(configure(stop, *more), "") for more in ([], [setting])]
        for stop in ("stop_dead=false", "stop_dead=true")
    ]
    assert [plain != changed for plain, changed in names] == renames


def test_resume_with_other_thresholds_judges_in_place(tmp_path):
    assert main(["train", *QUICK, f"out={tmp_path}"]) == 0
    [run] = load_runs(tmp_path)
    assert main(["train", f"resume={run.path}", "judge.min_steps=5"]) == 0
    assert len(load_runs(tmp_path)) == 1
    assert (run.summary["outcome"], Run(run.path).summary["outcome"]) == ("undecided", "stalled")
    assert Run(run.path).config["judge.min_steps"] == 5


def test_every_setting_is_a_field_or_a_methods_parameter():
    config = configure()
    parameters = {f"{method.group}.{name}" for method in config.methods for name in method.params}
    assert set(config.flat()) - parameters <= set(FIELDS)
