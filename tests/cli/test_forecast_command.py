import csv
import re
import shlex
import subprocess
import sys

import pytest

from normlab import load_runs
from normlab.cli.main import main
from searches import searches


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my runs, lr=any")
    searches(folder, {2: 0.04, 4: 0.02, 8: 0.01})
    searches(folder, {2: 0.02, 4: 0.008, 8: 0.0015}, slowest=0.002, placement="post")
    searches(folder, {2: 5}, placement="deep")
    return str(folder)


def commands(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  normlab ")]


def test_each_configuration_gets_a_forecast_or_a_refusal_without_torch(folder, tmp_path):
    script = "import sys; from normlab.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "forecast", folder, "depth=64"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.search(r"placement=post +2, 4, 8 +no rate will learn", done.stdout)
    assert re.search(r"placement=pre +2, 4, 8 +0\.0034 \(\S+ to \S+\) +0\.00088 \(", done.stdout)
    assert "This is 8 times the deepest search" in done.stdout
    assert "No forecast for placement=deep" in done.stderr
    assert (tmp_path / "forecast.png").exists()
    with (tmp_path / "forecast.csv").open() as file:
        rates = {
            row["quantity"]: float(row["lr"]) for row in csv.DictReader(file) if row["kind"] == "forecast"
        }
    assert rates == pytest.approx(
        {"highest rate that learns": 0.01 / 8**0.5, "best rate": 0.0025 / 8**0.5}, rel=0.1
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Give one depth"),
        (["depth=48,200"], "Give one depth"),
        (["depth=deep"], "depth"),
        (["depth=0"], "depth"),
        (["depth=1000000"], "depth"),
        (["depth=4"], "not deeper"),
        (["depth=48", "width=512"], "No run has width=512"),
        (["depth=48", "placement=deep"], "bracket at depth 2 is open"),
        (["depth=48", "--best"], "no option --best"),
        (["depth=48", "elsewhere"], "elsewhere is not a folder"),
    ],
)
def test_bad_input_is_refused(folder, arguments, complaint, capsys):
    assert main(["forecast", folder, *arguments]) == 2
    assert complaint in capsys.readouterr().err


def test_an_empty_folder_names_the_command_that_fills_it(tmp_path, capsys):
    assert main(["forecast", str(tmp_path), "depth=48"]) == 2
    assert "normlab frontier" in capsys.readouterr().err


@pytest.mark.slow
def test_the_printed_commands_fill_the_gap_and_test_the_forecast(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # The letter before last decides the next one, so a few steps pass the floor.
    (tmp_path / "my text.txt").write_text(" ".join(["abac adae afag"] * 2000))
    settings = ["data.path=my text.txt", "objective=clm", "width=16", "seq_len=8", "batch_size=8", "steps=60"]
    settings += ["eval.tokens=256", "logger=none", "probe.every=0", "jobs=1", "threads=1", "out=my runs"]
    assert main(["train", "depth=2", "lr=0.01", *settings]) == 0
    asked = ["forecast", "my runs", "depth=6"]
    assert main(asked) == 2
    (fill,) = commands(capsys.readouterr().err)
    assert main([*fill, "jobs=1"]) == 0
    capsys.readouterr()
    assert main(asked) == 0
    (test,) = commands(capsys.readouterr().out)
    assert main([*test, "jobs=1"]) == 0
    assert sum(run.config["depth"] == 6 for run in load_runs("my runs")) == 3
    capsys.readouterr()
    assert main(asked) == 0
    assert "Measured at depth 6 with seed 0, and not used here: learns at" in capsys.readouterr().out
