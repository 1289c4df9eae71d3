import re
import runpy

import normlab
from normlab.cli.main import main
from normlab.runs.columns import LAYERS, METRICS, SCAN
from support import ROOT

STATISTICS = (ROOT / "docs" / "statistics.md").read_text(encoding="utf-8")


def test_the_manual_has_every_column_with_its_definition_and_no_other():
    listed = re.findall(r"^\| `(\w+)` \| ([^|]*) \|$", STATISTICS, re.MULTILINE)
    defined = [
        (name, column.definition) for table in (METRICS, LAYERS, SCAN) for name, column in table.items()
    ]
    assert sorted(listed) == sorted(defined)


def test_the_tables_and_the_readers_copy_follow_the_statistics():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "manual.py"))["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run python scripts/manual.py."


def test_the_manuals_own_loop_learns_and_gets_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs" / "probe.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(import torch\n.*?)```", manual, re.DOTALL)[1], {})
    (run,) = normlab.load_runs("results/runs")
    assert run.summary["outcome"] == "learned"
    assert main(["report", "results/runs", "-o", "page.html"]) == 0
    assert (tmp_path / "page.html").stat().st_size > 10_000
