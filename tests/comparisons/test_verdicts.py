"""A verdict says no more than the runs support."""

import csv
import itertools
import re

import numpy as np
import pytest
from scipy import stats

from histories import FLOOR, write_cell
from normlab.cli.main import main
from normlab.comparisons import Group, compare
from normlab.comparisons.differences import against_baseline, against_best
from normlab.comparisons.rates import rate_sweep
from normlab.report.tables import comparison_tables, to_csv


class Ended:
    """What a group reads of a run that learned. A simulation needs more runs than could be written to disk."""

    path = "run"

    def __init__(self, seed, loss):
        self.config = {"seed": seed}
        self.summary = {"status": "finished", "outcome": "learned", "val_loss": loss}

    def series(self, column):
        return [1], [99.0]


def group(losses, first=0, **settings):
    return Group(settings, [Ended(seed, loss) for seed, loss in enumerate(losses, first)])


def tuned(by_rate, **settings):
    return rate_sweep([group(losses, **settings, lr=lr) for lr, losses in enumerate(by_rate)]).judged


def against_the_first(groups):
    settings = {run: one.settings for one in groups for run in one.runs}
    return against_baseline(groups, ["method"], {"method": 0}, settings)[0]


def against_the_best(groups):
    return against_best([groups])


def study(losses, judge):
    """`losses` is [methods, rates, seeds]."""
    return judge([tuned(by_rate, method=at) for at, by_rate in enumerate(losses.tolist())]).differences


@pytest.mark.parametrize(
    ("shape", "judge", "studies"),
    [
        ((23, 1, 5), against_the_best, 300),
        ((23, 1, 5), against_the_first, 300),
        ((8, 4, 3), against_the_best, 300),
        ((8, 4, 5), against_the_first, 300),
        # Two methods leave the correction no slack. Leaving one seed out finds a difference in a fifth of these.
        ((2, 4, 10), against_the_first, 1000),
    ],
)
def test_pure_noise_gets_a_verdict_in_at_most_one_study_of_twenty(shape, judge, studies):
    random = np.random.default_rng(0)
    luck = random.normal(2.5, 0.1, (studies, 1, 1, shape[-1]))
    noise = luck + random.normal(0, 0.01, (studies, *shape))
    false = sum(any(one.is_apart for one in study(losses, judge)) for losses in noise)
    assert false <= stats.binom.ppf(0.99, studies, 0.05)


def test_a_real_effect_is_found_among_22_comparisons_and_covered_by_its_interval():
    truth = 2.5 + np.array([0.1, 0, 0.1])[:, None] + np.where(np.arange(23) == 7, -0.08, 0)[:, None, None]
    random = np.random.default_rng(0)
    found = [study(random.normal(truth, 0.01, (23, 3, 5)), against_the_first)[6] for _ in range(60)]
    assert np.mean([one.is_apart and one.delta.mean < 0 for one in found]) > 0.9
    assert np.mean([abs(one.delta.mean + 0.08) < one.delta.half_width for one in found]) > 0.95


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_verdicts_are_holms_and_each_interval_is_that_of_its_test(seed, paired):
    random = np.random.default_rng(seed)
    losses = random.normal(2.5 + np.linspace(0, 0.06, 9)[:, None], 0.01, (9, 5))
    groups = [group(row, 0 if paired else 5 * at, method=at) for at, row in enumerate(losses.tolist())]
    found = against_the_first(groups).differences
    tests = [
        stats.ttest_rel(row, losses[0]) if paired else stats.ttest_ind(row, losses[0], equal_var=False)
        for row in losses[1:]
    ]
    ranked = np.argsort([test.pvalue for test in tests])
    adjusted = np.maximum.accumulate([(8 - rank) * tests[at].pvalue for rank, at in enumerate(ranked)])
    assert [found[at].is_apart for at in ranked] == list(adjusted < 0.05)
    for rank, at in enumerate(ranked):
        low, high = tests[at].confidence_interval(1 - 0.05 / (8 - min(rank, sum(adjusted < 0.05))))
        assert found[at].delta.half_width == pytest.approx((high - low) / 2)


@pytest.mark.parametrize("seeds", [3, 4, 5, 8])
def test_no_seed_has_a_say_in_its_own_rate_and_no_two_in_each_others(seeds):
    def rates(losses):
        judged = tuned(losses.tolist())
        return [list(losses[:, seed]).index(judged.losses[seed]) for seed in range(seeds)]

    losses = np.random.default_rng(0).normal(2.5, 0.01, (3, seeds))
    says = np.zeros((seeds, seeds), bool)
    for seed, rate in itertools.product(range(seeds), range(3)):
        lucky = losses.copy()
        lucky[rate, seed] -= 1
        says[seed] |= np.not_equal(rates(lucky), rates(losses))
    assert says.any(axis=0).all() and not (says & says.T).any()


def write(folder, **losses):
    """By placement, rate and seed."""
    return [
        write_cell(folder, loss, placement=placement, lr=10.0 ** -(3 - at), seed=seed)
        for placement, by_rate in losses.items()
        for at, by_seed in enumerate(by_rate)
        for seed, loss in enumerate(by_seed)
    ]


def test_a_rate_that_wins_only_on_the_seeds_that_chose_it_is_not_better(tmp_path):
    mine = [[2.4, 2.401, 2.402], [2.39, 2.6, 2.6], [2.6, 2.39, 2.6]]
    comparison = compare(write(tmp_path, pre=[[2.5] * 3, [2.7] * 3], mine=mine), baseline=["placement=pre"])
    (found,) = comparison.differences
    assert (found.group.losses, found.verdict) == ({0: 2.6, 1: 2.401, 2: 2.6}, "cannot be told apart")
    _, rates, differences = comparison_tables(comparison)
    assert rates.rows[0][4].startswith("2.534 ± ") and differences.rows[0][1] == "0.001/0.01/0.1"
    row = next(csv.DictReader(to_csv(comparison).splitlines()))
    numbers = [float(row[name]) for name in ("val_loss", "held_out_loss", "difference")]
    assert numbers == pytest.approx([2.401, 7.601 / 3, 0.101 / 3])


@pytest.mark.parametrize("seeds", [1, 2])
def test_too_few_seeds_to_choose_and_judge_give_no_verdict(tmp_path, seeds):
    runs = write(tmp_path, pre=[[2.5] * seeds, [2.7] * seeds], post=[[2.9] * seeds, [2.8] * seeds])
    _, rates, differences = comparison_tables(compare(runs))
    assert [row[4] for row in rates.rows] == ["2.800 (not held out)", "2.500 (not held out)"]
    assert differences.rows[0][3::2] == ["+0.300", "cannot be told apart on the seeds that chose the rate"]


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex", "csv"])
def test_a_stalled_run_and_one_that_learned_are_told_apart_with_one_seed(tmp_path, capsys, form):
    write(tmp_path, pre=[[FLOOR - 0.7]], post=[[FLOOR]])
    assert main(["compare", str(tmp_path), "--format", form]) == 0
    printed = "".join(capsys.readouterr())
    assert "1 stalled against 1 learned" in printed and "told apart" not in printed


@pytest.mark.parametrize(
    ("pre", "post", "words"),
    [
        ([2.7, 2.71, 2.7], [3.4, 3.4, 3.4], "3 stalled against 3 learned; worse"),
        ([2.7, 2.71, 2.7], [2.7, 2.7, 3.4], "2 learned, 1 stalled against 3 learned"),
        ([3.3, 3.4, 3.3], [3.4, 3.3, 3.4], "3 stalled against 3 stalled; cannot be told apart"),
        ([2.7, 2.71, 2.7], [2.72, 2.7], "cannot be told apart"),
    ],
)
def test_outcomes_come_before_the_losses(tmp_path, pre, post, words):
    assert comparison_tables(compare(write(tmp_path, pre=[pre], post=[post])))[-1].rows[0][-1] == words


def test_the_printed_interval_excludes_zero_just_where_there_is_a_verdict(tmp_path):
    random = np.random.default_rng(0)
    losses = {f"m{at}": [random.normal(2.5 + at**2 / 50_000, 3e-5, 4).tolist()] for at in range(6)}
    table = comparison_tables(compare(write(tmp_path, **losses)))[-1]
    assert "Holm's correction for 15 comparisons" in table.title
    printed = [[float(number) for number in re.findall(r"[\d.]+", row[2])] for row in table.rows]
    apart = [row[-1] == "worse" for row in table.rows]
    assert [mean > reach for mean, reach in printed] == apart and len(set(apart)) == 2
