import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normlab.cli.main import main
from normlab.config import GROUPS, rules, search_path
from normlab.config.overrides import command, spell
from normlab.errors import ConfigError, Refused
from normlab.sweeps.grid import expand
from support import child_env, configure


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("norm=rmsnrom", ["rmsnrom", "Did you mean rmsnorm", "layernorm", "./configs/norm/"]),
        ("depth=0", ["depth=0", "greater than or equal to 1"]),
        ("depth=2.5", ["depth=2.5", "integer"]),
        ("depth=true", ["should be a number"]),
        ("+dept=4", ["no setting dept", "Did you mean depth"]),
        ("norm.epz=1", ["no setting norm.epz", "norm.eps"]),
        ("width=65", ["width=65", "heads=2"]),
        ("width=66", ["rope", "multiple of 4"]),
        ("lr=nan", ["lr=nan", "finite"]),
        ("norm.eps=-1", ["norm.eps", "greater than 0"]),
        ("activation=tanh", ["relu", "gelu", "swiglu"]),
        ("accumulate=3", ["accumulate=3", "batch_size=16"]),
        ("warmup=5000", ["longer than steps"]),
        ("schedule=noam warmup=0", ["noam", "warm-up"]),
        ("init_std=0.1", ["no effect", "init=normal"]),
        ("objective=clm mask_rate=0.2", ["no effect", "masks nothing"]),
        ("norm=none norm.eps=1e-3", ["no effect", "layernorm"]),
        ("placement=rezero norm=rmsnorm", ["no effect", "rezero"]),
        ("norm=batchnorm objective=clm", ["leak"]),
        ("--depth 4", ["key=value", "depth=VALUE"]),
        ("depth=4,8", ["Add -m"]),
        ("~depth", ["key=value"]),
        ("-m seed=range(200) depth=range(1,101)", ["20,000", "limit"]),
        ("-m seed=range(0,inf)", ["10,000", "limit"]),
        ("-m seed=range(0,5,0)", ["step that is not 0"]),
        ("-m lr=range(0.1,0.5,0)", ["step that is not 0"]),
        ("experiment=nonesuch", ["nonesuch", "warmup"]),
        ("-m hydra.launcher.timeout_min=1,2", ["one value"]),
        ("resume_step=3", ["resume="]),
        ("jobs=4 --cfg", ["no effect", "threads=4"]),
        ("data.id=owner/name --cfg", ["no effect", "data=hub"]),
        ("data=local data.id=owner/name --cfg", ["data=local needs data.path"]),
        ("data=hub data.path=text.txt --cfg", ["data=hub needs data.id"]),
    ],
)
def test_bad_configuration_names_its_cause(overrides, words, capsys):
    assert main(["train", *overrides.split()]) == 2
    message = capsys.readouterr().err
    assert [word for word in words if word not in message] == []
    assert len(message.splitlines()) <= 3


def test_an_out_that_cannot_be_written_is_refused(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["train", f"out={tmp_path}/file/runs"]) == 2
    assert "is a file" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--help"], ["norm=rmsnrom"], ["width=65"], ["--cfg", "job"]])
def test_help_and_errors_import_nothing_heavy(arguments):
    program = (
        "import sys, contextlib, normlab.cli.main as cli\n"
        "with contextlib.suppress(SystemExit): cli.main(['train', *sys.argv[1:]])\n"
        "print('heavy:', sorted({'torch', 'pandas', 'wandb', 'datasets'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, env=child_env()
    )
    assert done.stdout.endswith("heavy: []\n")


def test_spellings_that_people_type():
    config = configure("norm=RMSNorm", "steps=1e4", "precision=BF16", "+depth=3", "seed=0")
    assert (config.norm.name, config.steps, config.precision, config.depth) == ("rmsnorm", 10_000, "bf16", 3)
    config = configure("attention=RealFormer", "attention.mode=MEAN", "threads=Auto")
    assert (config.attention.params["mode"], config.threads) == ("mean", "auto")


@pytest.mark.parametrize(
    "path", ["my runs", "数据/é", "a,b=c (1)", "it's", "${oops}", "C:\\runs\\", "1.10", "~/x"]
)
def test_a_path_is_taken_as_typed(path):
    assert configure(f"out={path}").out == path


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("a 1,'\"\\=$数{}[]#"), min_size=1, max_size=8))
def test_a_printed_command_gives_the_same_text_back(text):
    arguments = shlex.split(command([spell("out", text)]))[2:]
    assert configure(*arguments).out == text


@pytest.mark.parametrize("group", ["norm", "placement", "shortcut", "attention", "ffn", "schedule", "size"])
def test_a_recorded_configuration_composes_again(group):
    for option in search_path.options(group):
        config = configure(f"{group}={option}")
        inert = rules.inert_keys(config)
        again = configure(*(spell(key, value) for key, value in config.flat().items() if key not in inert))
        assert again.flat() == config.flat()
        assert not any("normlab." in str(value) for value in config.flat().values())
        assert all(isinstance(config.flat()[name], str) for name in GROUPS)


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()

    def write(text, encoding="utf-8", name="mine.yaml"):
        (tmp_path / "experiments" / name).write_bytes(text.encode(encoding))

    return write


def test_precedence_runs_from_the_preset_to_the_command_line(experiment):
    assert (
        configure("size=base").flat().items()
        >= {"width": 512, "heads": 8, "dropout": 0.1, "depth": 6}.items()
    )
    assert configure("size=base", "placement=ngpt").dropout == 0
    experiment("defaults:\n  - override /placement: ngpt\nsize: small\nwarmup: 7\n")
    [config] = expand(["experiment=mine"]).configs
    assert (config.warmup, config.weight_decay, config.width) == (7, 0, 256)
    assert "overrides warmup=0, which placement=ngpt prescribes" in config.notes[0]
    [config] = expand(["experiment=mine", "warmup=9", "size=base"]).configs
    assert (config.warmup, config.width) == (9, 512)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# A note\r\n# @package _global_\r\nlr: 1e-2\r\nhydra:\r\n  sweeper:\r\n    params:\r\n      depth: 4,8\r\n",
        "lr: 0.01\ngrid:\n  depth: [4, 8]\n",
    ],
)
def test_an_experiment_sweeps_without_the_flag_however_it_was_saved(experiment, text, encoding):
    experiment(text, encoding, "mine.yml")
    experiment("{{ broken", name="other.yaml")
    grid = expand(["experiment=mine"], sweep=False)
    assert [(config.depth, config.lr) for config in grid.configs] == [(4, 0.01), (8, 0.01)]
    assert [config.depth for config in expand(["experiment=mine", "depth=3"], sweep=False).configs] == [3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("dept: 4", "dept"), ("depth: [4, 8]", "grid"), ("a: 1\na: 2", "mine.yaml"), ("- 1", "key")],
)
def test_a_broken_experiment_says_why(experiment, text, cause):
    experiment(text)
    with pytest.raises(ConfigError, match=cause):
        expand(["experiment=mine"])


def test_a_sweep_skips_and_collapses_cells_and_says_so():
    grid = expand(["norm=layernorm,batchnorm", "placement=pre,rezero", "objective=clm"])
    assert [(c.norm.name, c.placement.name) for c in grid.configs] == [
        ("layernorm", "pre"),
        ("none", "rezero"),
    ]
    assert any("Skipped" in note and "leak" in note for note in grid.notes)
    assert any("Left out 1 combination" in note for note in grid.notes)


def test_each_cell_reads_the_text_that_its_name_says():
    cells = expand(["data=builtin,hub", "data.id=owner/name"]).configs
    assert [(c.data.name, c.data.id) for c in cells] == [("builtin", None), ("hub", "owner/name")]


def test_a_setting_that_no_cell_uses_is_refused():
    with pytest.raises(Refused, match="init_std"):
        expand(["depth=2,4", "init_std=0.1"])
    assert len(expand(["init=xavier,normal", "init_std=0.1,0.2"]).configs) == 3


def test_hydras_own_settings_are_passed_on_as_typed():
    typed = ["hydra/launcher=slurm", "+hydra.launcher.additional_parameters={qos:'a b'}"]
    assert expand(typed).hydra == typed


def test_a_users_file_with_a_shipped_name_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs" / "norm").mkdir(parents=True)
    (tmp_path / "configs" / "norm" / "rmsnorm.yaml").write_text("_target_: mine.RMSNorm")
    config = configure("norm=rmsnorm")
    assert (config.norm.target, config.norm.own, config.norm.params) == ("mine.RMSNorm", True, {})
    assert config.notes == (
        "norm=rmsnorm is your own, from ./configs/norm/. It replaces normlab's of that name.",
    )
    assert (configure().norm.name, configure().norm.own, configure().notes) == ("layernorm", False, ())


@pytest.mark.parametrize(
    ("about", "cause"),
    [
        ("my method", "mine.yaml: about: "),
        ("{ignores: norm}", "mine.yaml: about.ignores: .* list"),
        ("{prescribes: [warmup]}", "mine.yaml: about.prescribes: "),
        ("{prescribes: {norm: rms}}", "Did you mean rmsnorm"),
        ("{limits: {alhpa: {min: 0}}}", "alhpa, but no such parameter"),
    ],
)
def test_a_mistake_in_a_methods_about_block_is_named(tmp_path, monkeypatch, about, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "configs" / "placement").mkdir(parents=True)
    (tmp_path / "configs" / "placement" / "mine.yaml").write_text(f"_target_: a.B\nalpha: 1\nabout: {about}")
    with pytest.raises(ConfigError, match=cause):
        configure("placement=mine")


def test_an_experiment_sweeps_over_a_list_of_paths(experiment):
    experiment("grid:\n  data.path: [a.txt, texts/b.txt, 'c, d.txt']\n")
    paths = [config.data.path for config in expand(["experiment=mine"]).configs]
    assert paths == ["a.txt", "texts/b.txt", "c, d.txt"]


def test_help_says_where_the_settings_that_it_omits_are(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    closing = capsys.readouterr().out.strip().rpartition("\n\n")[2]
    assert all(words in closing for words in ("judge.*", "data.*", "--cfg", "normlab list"))
    assert main(["train", "--cfg"]) == 0
    shown = capsys.readouterr().out
    assert all(f"\n{key}: " in shown for key in ("judge.margin", "data.path", "norm.eps", "width"))
