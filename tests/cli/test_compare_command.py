import subprocess
import sys

import pytest

from histories import write_cell
from normlab.cli.main import main
from support import child_env


@pytest.fixture
def folder(tmp_path):
    for seed, loss in enumerate([2.5, 2.6]):
        write_cell(tmp_path, loss, placement="pre", seed=seed)
        write_cell(tmp_path, 5.1 - loss, placement="post", seed=seed, steps=900)
    return tmp_path


@pytest.mark.parametrize("form", ["terminal", "csv", "markdown", "latex"])
def test_every_format_shows_the_groups_and_the_warning(folder, capsys, form):
    assert main(["compare", str(folder), "--format", form]) == 0
    out, err = capsys.readouterr()
    assert "post" in out and "2.55" in out
    assert "differ in budget" in (err if form in ("csv", "latex") else out)


def test_damaged_run_is_named_and_the_rest_compared(folder, capsys):
    (folder / "run000" / "summary.json").write_text("{")
    assert main(["compare", str(folder)]) == 0
    out, err = capsys.readouterr()
    assert "run000" in err and "1 learned" in out


def test_no_runs_is_a_short_error(tmp_path, capsys):
    assert main(["compare", str(tmp_path)]) == main(["compare", str(tmp_path / "typo")]) == 2
    assert capsys.readouterr().err.count("error: ") == 2


def test_comparing_imports_nothing_heavy():
    code = "import sys, normlab.comparisons; print({'torch', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env=child_env(), text=True) == "set()\n"
