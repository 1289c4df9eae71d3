"""A user's schedule, from the two files that the manual shows."""

import re
from pathlib import Path

import pytest

import normlab
from normlab.cli.main import main
from support import QUICK, ROOT


@pytest.mark.parametrize(
    ("about", "first"), [("", [0.5, 1]), ("about: {prescribes: {warmup: 0}}", [1, 1])], ids=["after", "all"]
)
def test_the_manuals_schedule_sets_the_recorded_rates(about, first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("configs/schedule").mkdir(parents=True)
    section = (ROOT / "docs/extending.md").read_text().split("## A schedule")[1].split("\n## ")[0]
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", section, re.DOTALL):
        Path(name).write_text(text + about * name.endswith(".yaml"))
    settings = ["recipe=classic", "schedule=drop", "schedule.factor=0.2", "steps=20", "lr=0.01"]
    assert main(["train", *QUICK, *settings, "out=runs"]) == 0
    [run] = normlab.load_runs("runs")
    assert run.series("lr")[1] / 0.01 == pytest.approx([*first, *[1] * 14, *[0.2] * 4])
