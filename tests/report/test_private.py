"""Every folder's name holds a marker, and nothing that a user would pass on may hold it."""

import base64
import json
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from tokenizers import Tokenizer, models

from normlab import load_runs
from normlab.cli.main import main
from normlab.comparisons.depth_series import depth_series
from normlab.runs import Run
from normlab.sweeps import coord_check
from support import QUICK, child_env
from texts import sentences, write
from wandb_files import wandb_records

MARKER = "hush"
PLUGIN = """
from normlab.model.norms.rmsnorm import RMSNorm

class Mine(RMSNorm):
    def __init__(self, *args, table, **more):
        super().__init__(*args, **more)
        open(table).close()
"""
COMMANDS = """
import json, sys
from normlab.cli.main import main
for command in json.loads(sys.argv[1]):
    try:
        assert main(command) == 0
    except FileNotFoundError:
        pass
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Runs on two texts, with a branch, a crash, a copy and a damaged folder."""
    home = tmp_path_factory.mktemp(MARKER) / f"my {MARKER} project"
    text, other = (write(home / f"{MARKER}{n}" / "text.txt", sentences(seed=n)) for n in (1, 2))
    (home / "configs" / "norm").mkdir(parents=True)
    (home / "mine.py").write_text(PLUGIN)
    (home / "configs" / "norm" / "mine.yaml").write_text("_target_: mine.Mine\neps: 1e-5\ntable: null\n")
    (home / f"{MARKER}_tokens").mkdir()
    letters = {letter: n for n, letter in enumerate("abcdefghijklmnopqrstuvwxyz0123456789")}
    Tokenizer(models.BPE(letters, [])).save(str(home / f"{MARKER}_tokens" / "tokenizer.json"))
    (home / f"{MARKER}.py").write_text(COMMANDS)
    train = ["train", *QUICK, "recipe=classic", "steps=4", "threads=1", "kernels=false", f"out={MARKER}_runs"]
    train += ["tokenizer=pretrained", f"tokenizer.id={home / f'{MARKER}_tokens'}"]
    mine = ["norm=mine", f"norm.table='{text}'"]
    commands = [
        [*train, f"data.path={text}", f"data.validation_path={other}", *mine, "logger=all"],
        [*train, f"data.path={text}", f"data.validation_path={other}"],
        [*train, f"data.path={MARKER}2"],
        [*train, f"data.path={MARKER}2", "norm=mine", f"norm.table='{home}/{MARKER}/absent'"],
    ]
    if shutil.which("git"):
        for words in (["init", "-q"], ["remote", "add", "origin", f"/srv/{MARKER}/repo"]):
            subprocess.run(["git", *words], cwd=home, check=True)
    program = [sys.executable, home / f"{MARKER}.py", json.dumps(commands)]
    done = subprocess.run(
        program, cwd=home, env=child_env(WANDB_MODE="offline"), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    runs = home / f"{MARKER}_runs"
    plain = next(
        run.path
        for run in load_runs(runs)
        if run.config["norm"] != "mine" and run.config["data.validation_path"]
    )
    assert main(["train", f"resume={plain}", "resume_step=2", "lr=1e-4", "logger=tensorboard"]) == 0
    shutil.copytree(plain, runs / f"{MARKER}_copies" / plain.name)
    (shutil.copytree(plain, runs / f"{MARKER}_damaged" / plain.name) / "config.yaml").unlink()
    return home


def assert_private(content):
    text = content if isinstance(content, str) else content.decode("latin-1")
    assert not re.findall(f".{{0,60}}{MARKER}.{{0,40}}", text)


def unpacked(data, pattern, decode=bytes):
    """The file with each of its compressed parts opened, and how many those are."""
    parts = [zlib.decompress(decode(part)) for part in re.findall(pattern, data, re.DOTALL)]
    return re.sub(pattern, b"", data, flags=re.DOTALL) + b"".join(parts), len(parts)


def test_the_run_folders_own_record_keeps_everything(home):
    runs = [Run(path.parent) for path in home.glob("*_runs/*/summary.json")]
    assert len(runs) == 5 and all(MARKER in run.config["data.path"] for run in runs)
    assert [MARKER in run.summary["error"] for run in runs if run.summary["status"] == "crashed"] == [True]


def test_the_page(home, tmp_path):
    assert main(["report", str(home), "-o", str(tmp_path / "page.html")]) == 0
    page, parts = unpacked((tmp_path / "page.html").read_bytes(), rb">(eJ[\w+/=]{40,})<", base64.b64decode)
    assert parts and b"FileNotFoundError" in page and b"text.txt" in page
    assert_private(re.sub(rb"[\w+/=]{200,}", b"", page))


def test_tensorboard_events(home):
    files = list(home.glob("*_runs/*/events.out.*"))
    assert len(files) == 2
    for file in files:
        assert b"tokenizer" in file.read_bytes()
        assert_private(file.read_bytes())


def test_wandb_with_what_its_client_gathers(home):
    (run,) = (path.parent for path in home.glob("*_runs/*/wandb"))
    records = "".join(map(str, wandb_records(run)))
    assert "text.txt" in records and Run(run).summary["data_hash"] in records
    assert_private(records)
    for file in run.glob("wandb/offline-run-*/files/**/*.*"):
        assert_private(file.read_bytes())


@pytest.mark.parametrize("command", [["scan"], ["coord-check", "steps=1", "seed=0", "width=16,32", "jobs=1"]])
def test_the_measuring_commands(command, home, tmp_path, monkeypatch):
    # Starting workers would take longer than the work.
    monkeypatch.setattr(
        coord_check,
        "map_configs",
        lambda task, configs, notify: ((n, task(one, 1, notify)) for n, one in enumerate(configs)),
    )
    texts = f"data.path='{home / f'{MARKER}1'}','{home / f'{MARKER}2'}'"
    small = ["depth=1", "seq_len=16", "batch_size=2", "device=cpu", "threads=1"]
    assert main([*command, texts, *small, "-o", str(tmp_path / "out")]) == 0
    table = (tmp_path / "out.csv").read_text()
    assert len(set(re.findall(r"folder-\w+", table))) == 2
    assert_private(table)


@pytest.mark.parametrize("form", ["markdown", "latex", "csv"])
def test_compare(form, home, capsys):
    table = Run(next(home.glob("*_runs/*/wandb")).parent).config["norm.table"]
    assert main(["compare", str(home), "--format", form, "--baseline", f"norm.table={table}"]) == 0
    printed = capsys.readouterr().out
    assert "text.txt" in printed and re.search("folder-[0-9a-f]{6}(?!/)", printed)
    assert_private(printed)


def test_the_export(home, tmp_path, monkeypatch):
    words = []

    def note_the_words(figure, path, **_):
        words.extend(text.get_text() for text in figure.findobj(Text))
        Path(path).touch()

    # In a PDF or a PNG the letters are shapes, so they are read before they are drawn.
    monkeypatch.setattr(Figure, "savefig", note_the_words)
    assert (
        main(["report", str(home), "-o", str(tmp_path / "page.html"), "--export", str(tmp_path / "paper")])
        == 0
    )
    assert "text.txt" in " ".join(words) and (tmp_path / "paper" / "runs.csv").exists()
    assert_private(" ".join(words))
    for file in (tmp_path / "paper").iterdir():
        assert_private(file.read_bytes())


def test_the_labels_of_a_forecast(home):
    labels = " ".join(
        one.label for one in depth_series(Run(path.parent) for path in home.glob("*_runs/*/summary.json"))
    )
    assert "text.txt" in labels
    assert_private(labels)
