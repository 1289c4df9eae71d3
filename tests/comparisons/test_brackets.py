import pytest

from normlab.comparisons.frontier import brackets
from normlab.runs import Run
from synthetic import make_run


def trial(folder, lr, fate, **changes):
    path = folder / str(len(list(folder.iterdir())))
    if fate == "slow":
        return Run(make_run(path, gain=0, summary={"outcome": "stalled"}, lr=lr, steps=200, **changes))
    return Run(make_run(path, fate, lr=lr, steps=200, **changes))


@pytest.mark.parametrize(
    ("fates", "expected"),
    [
        (["slow", "learned", "stalled", "diverged"], (2, 3)),
        (["learned", "diverged", "learned", "diverged"], (3, 4)),
        (["learned", "slow", "diverged"], (1, 3)),
        (["slow", "learned"], (2, None)),
        (["slow", "diverged"], (None, 2)),
        (["slow", "slow"], (None, None)),
    ],
)
def test_the_bracket_runs_from_the_highest_rate_that_learned_to_the_next_collapse(tmp_path, fates, expected):
    (bracket,) = brackets([trial(tmp_path, lr, fate) for lr, fate in enumerate(fates, 1)][::-1])
    assert (bracket.learned, bracket.collapsed) == expected


def test_cells_are_told_apart_by_settings_and_a_crash_is_no_collapse(tmp_path):
    runs = [
        trial(tmp_path, 1, "learned"),
        trial(tmp_path, 2, "diverged", summary={"status": "crashed"}),
        trial(tmp_path, 3, "diverged", stop_dead=True, out="elsewhere"),
        trial(tmp_path, 1, "stalled", placement="post"),
    ]
    assert {bracket.settings["placement"]: bracket.describe() for bracket in brackets(runs)} == {
        "pre": "learns at 1, collapses at 3",
        "post": "no rate learned; collapses at 1",
    }


@pytest.mark.parametrize("origin", [{"code_hash": "edited"}, {"parent": {"run": "first", "step": 100}}])
def test_other_code_or_a_branch_does_not_move_the_frontier(tmp_path, origin):
    runs = [trial(tmp_path, 1, "learned"), trial(tmp_path, 2, "diverged")]
    runs.append(trial(tmp_path, 3, "learned", summary=origin))
    assert [(one.learned, one.collapsed) for one in brackets(runs)] == [(1, 2), (3, None)]


def test_runs_judged_by_different_margins_are_not_pooled(tmp_path):
    runs = [trial(tmp_path, 1, "learned"), trial(tmp_path, 2, "learned", **{"judge.margin": 0.05})]
    assert sorted(bracket.learned for bracket in brackets(runs)) == [1, 2]
