"""docs/tutorial.md, followed in an empty folder: its files are saved, and its commands run in a real shell."""

import re
import shlex
import subprocess
import sys

import pytest

from normlab import load_runs
from support import ROOT, child_env

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
FILES = re.findall(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
OUTPUTS = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)


def wording(text):
    """Without numbers and verdicts, which differ a little between machines and Python versions."""
    text = re.sub(r"[ +-]*\d[\d.,:]*|cannot be told apart|better|worse", "#", text)
    return " ".join(re.sub("─+", "─", text).split())


def best_losses(text):
    return {
        name: float(loss)
        for name, loss in re.findall(r"^(\w+) \(.*\) +3 +0\.02 +3 learned +([\d.]+) ±", text, re.MULTILINE)
    }


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    assert len(FILES) + len(COMMANDS) + len(OUTPUTS) == PAGE.count("```") // 2
    first, *rest = COMMANDS
    script = ["set -e", f'normlab() {{ {shlex.quote(sys.executable)} -m normlab "$@"; }}', first]
    script += [f"cat > {name} <<'END'\n{content}END" for name, content in FILES]
    done = subprocess.run(
        ["bash", "-c", "\n".join([*script, *rest])],
        cwd=tmp_path,
        env=child_env(),
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    printed = wording(done.stdout)
    shown = [wording(line) for output in OUTPUTS for line in output.splitlines() if line != "..."]
    assert [line for line in shown if line not in printed] == []
    if sys.version_info[:2] == (3, 11):
        assert len(best_losses(PAGE)) == 3
        assert best_losses(done.stdout) == pytest.approx(best_losses(PAGE), abs=0.02)

    (folder,) = tmp_path.iterdir()
    runs = load_runs(folder / "results" / "runs")
    assert len(runs) == 27
    assert {run.summary["outcome"] for run in runs if run.config["lr"] == 0.02} == {"learned"}
    (figure,) = re.findall(r"`(paper/\w+\.png)`", PAGE)
    assert (folder / figure).read_bytes().startswith(b"\x89PNG")
    assert "Bounded Pre-LN" in (folder / "paper" / "comparison.tex").read_text(encoding="utf-8")
