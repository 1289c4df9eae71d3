import random
import re

import pytest

from normlab import load_runs
from normlab.cli.main import main
from normlab.sweeps.frontier import Search
from support import QUICK


def searched(search, start, result):
    trials, rate = {}, start
    while rate is not None:
        assert search.low <= rate <= search.high
        assert rate not in trials
        trials[rate] = result(rate)
        rate = search.next_rate(trials)
    return trials


def landscape(slowest, highest, breaks):
    """Too slow, then learning, then neither, then collapse."""
    return lambda rate: (
        "learned" if slowest <= rate <= highest else "collapsed" if rate > breaks else "neither"
    )


@pytest.mark.parametrize("seed", range(40))
def test_the_bracket_holds_the_true_frontier_from_any_start(seed):
    draw = random.Random(seed)
    highest = 10 ** draw.uniform(-4, -0.5)
    search = Search(within=draw.choice([1.02, 1.5, 2]))
    result = landscape(highest / draw.uniform(4.1, 100), highest, highest * draw.choice([1, 1, 3, 1e9]))
    trials = searched(search, float(f"{10 ** draw.uniform(-5, 0):.2g}"), result)
    learns = max(rate for rate in trials if trials[rate] == "learned")
    fails = min(rate for rate in trials if rate > learns)
    assert learns <= highest < fails <= learns * search.within


def test_a_rate_too_low_to_learn_sends_the_search_up():
    trials = searched(Search(), 1e-3, landscape(0.01, 0.03, 0.03))
    assert list(trials) == [1e-3, 4e-3, 0.016, 0.064, 0.032, 0.0226]


def test_a_narrow_window_under_the_collapse_is_found():
    assert "learned" in searched(Search(), 1e-3, landscape(1.2e-3, 1.9e-3, 1.9e-3)).values()


@pytest.mark.parametrize(
    ("result", "ends"), [("learned", (1e-3, 1)), ("collapsed", (1e-5, 1e-3)), ("neither", (1e-5, 1))]
)
def test_the_search_ends_at_its_limits(result, ends):
    trials = searched(Search(), 1e-3, lambda rate: result)
    assert (min(trials), max(trials)) == ends


def test_the_command_searches_its_cells_and_restarts_like_a_sweep(tmp_path, capsys):
    command = ["frontier", *QUICK, "steps=10", "depth=1,2", "lr=1e4", f"out={tmp_path}", "jobs=2"]
    command += ["--low", "1e3", "--high", "1e6"]
    assert main(command) == 0
    first, runs = capsys.readouterr().out, load_runs(tmp_path)
    assert sorted((run.config["depth"], run.config["lr"]) for run in runs) == [
        (depth, rate) for depth in (1, 2) for rate in (1e3, 2500, 1e4)
    ]
    assert all(run.config["stop_dead"] for run in runs)
    assert len(re.findall(r"^[12] +- +- +1e\+03 +3 +no rate learned", first, re.MULTILINE)) == 2
    assert f"Page: {next(tmp_path.glob('frontier-*.html'))}" in first

    (runs[0].path / "summary.json").unlink()
    assert main(command) == 0
    second = capsys.readouterr().out
    assert len(re.findall(r"^\[\d+\]", second, re.MULTILINE)) == 1
    assert (
        second.partition("The highest rate that learns lies")[2]
        == first.partition("The highest rate that learns lies")[2]
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["lr=1e-3,1e-2"], "the search chooses the rates"),
        (["--low", "0.01"], "outside"),
        (["--low", "2"], "the lower first"),
        (["--high", "nan"], "the lower first"),
        (["--within", "1"], "at least 1.02"),
    ],
)
def test_a_search_that_cannot_work_is_refused(arguments, complaint, capsys):
    assert main(["frontier", "recipe=classic", *arguments]) == 2
    assert complaint in capsys.readouterr().err
