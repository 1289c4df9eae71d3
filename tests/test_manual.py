"""The manual's links lead somewhere, and its commands work. tests/conformance/test_tutorial.py has the tutorial."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from normlab.cli.main import main
from normlab.config import Config
from normlab.config.overrides import key_of
from support import QUICK, ROOT, configure, normlab

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
# These need the Hub or a cluster, or are full trials. Their own tests run them.
ELSEWHERE = re.compile(
    r"data=hub|google/|pretrained=true|hydra/launcher|size=gpt2|experiment=|--watch|ablate (?!.*--plan)"
)
TINY = ["width=16", "heads=2", "seq_len=16", "batch_size=4", "eval.tokens=256"]
SHRUNK = {
    "train": [*QUICK, "heads=2"],
    "scan": [*TINY, "depth=2,3"],
    # A forecast needs searches in which some rate learns.
    "frontier": ["width=32", "heads=2", "depth=1,2", "steps=300"],
    "coord-check": ["seed=0", "steps=2"],
}


def commands(page):
    """The arguments of each call of normlab in the page's shell blocks, or a folder to change to."""
    blocks = re.findall(r"```(?:bash|sh)\n(.*?)```", TEXTS[page], re.DOTALL)
    for block in blocks if page.name != "tutorial.md" else ():
        for line in block.replace("\\\n", "").splitlines():
            if found := re.match(r"(?:normlab |(cd )|.* (?=train\.py))([^>]*)", line):
                yield shlex.split((found[1] or "") + found[2].replace("train.py", "train"), comments=True)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("results/*/README.md"))])
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_every_setting_is_on_the_page_of_settings():
    page = TEXTS[ROOT / "docs" / "configuration.md"]
    keys = {key.partition(".")[0] for key in configure().flat()} & Config.model_fields.keys()
    assert [key for key in keys if not re.search(rf"[` ]{key}[`=.]", page)] == []


def test_every_command_that_trains_has_valid_settings(monkeypatch, capsys):
    for page in PAGES:
        monkeypatch.chdir(ROOT)
        for words in commands(page):
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
            elif words[0] == "train" and not re.search("resume=|pretrained=true", " ".join(words)):
                arguments = [word for word in words if word != "--plan"]
                assert main([*arguments, "-c"]) == 0, (words, capsys.readouterr().err)


@pytest.fixture
def a_users_folder(tmp_path, monkeypatch):
    """With the files and runs that the manual's commands name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for folder in ("books", "fineweb10B", "output", "lightning_logs/version_0", "lightning_logs/version_1"):
        Path(folder).mkdir(parents=True)
    Path("books/one.txt").write_text(TEXTS[ROOT / "docs" / "methods.md"], encoding="utf-8")
    Path("reviews.csv").write_text(
        "评论\n" + "".join(f"第{n}本书很好看\n" for n in range(900)), encoding="gb18030"
    )
    np.arange(9000, dtype="<u2").tofile("fineweb10B/train.bin")
    rows = [{"step": step, "loss": 9 / step} for step in range(1, 50)]
    Path("output/trainer_state.json").write_text(json.dumps({"log_history": rows}))
    Path("slurm-4711.out").write_text("".join("iter {step}: loss {loss}\n".format(**row) for row in rows))
    for table in ("export.csv", *(f"lightning_logs/version_{n}/metrics.csv" for n in (0, 1))):
        Path(table).write_text("step,loss\n" + "".join("{step},{loss}\n".format(**row) for row in rows))
    assert main(["train", *QUICK, "steps=420", "placement=pre"]) == 0
    shutil.copytree(next(Path("results/runs").iterdir()), "RUN")
    assert main(["train", *QUICK, "placement=post"]) == 0
    next(Path("results/runs").glob("post-*")).rename("results/runs/post-layernorm-d48-*")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order_on_tiny_models(page, a_users_folder, monkeypatch):
    for words in commands(page):
        if words[0] == "cd":
            monkeypatch.chdir(words[1])
        elif not ELSEWHERE.search(line := " ".join(words)):
            smaller = [] if "resume=" in line else SHRUNK.get(words[0], [])
            kept = [word for word in words if "=" not in word or key_of(word) not in map(key_of, smaller)]
            done = normlab(*kept, *smaller)
            assert done.returncode == 0, (line, done.stderr)
