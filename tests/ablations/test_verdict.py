import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from scipy import stats

from normlab.ablations import stopping
from normlab.ablations.design import design_of
from normlab.ablations.trials import TUNING_SEEDS
from normlab.ablations.verdict import ablate
from simulated import World


@pytest.fixture(scope="module")
def design():
    return design_of(["placement=layerscale"])


@pytest.fixture(scope="module")
def on_the_grid(design):
    """The search doubles and halves its first rate, so from this one it can hit the simulated best rates."""
    return replace(design, first_rate=0.002)


def gain(nats, unless=lambda settings: False, then=0.0):
    return lambda settings: (then if unless(settings) else -nats) if "placement" in settings else 0.0


def draws(seed, mean, spread):
    draw = random.Random(seed)
    values = [draw.gauss(mean, spread) for _ in range(stopping.LOOKS[-1])]
    return lambda seeds: values[:seeds]


@pytest.mark.parametrize("spread", [0.005, 0.02, 1.0])
def test_stopping_early_keeps_false_verdicts_under_5_percent(spread):
    verdicts = Counter(stopping.estimate(draws(seed, 0, spread)).verdict for seed in range(2000))
    assert verdicts["better"] + verdicts["worse"] <= 100


def test_plain_95_percent_intervals_would_not_at_the_same_looks():
    samples = [draws(seed, 0, 1)(stopping.LOOKS[-1]) for seed in range(2000)]
    tests = [stats.ttest_1samp([one[:seeds] for one in samples], 0, axis=1) for seeds in stopping.LOOKS]
    assert sum(min(looks) < 0.05 for looks in zip(*(test.pvalue for test in tests), strict=True)) > 160


@pytest.mark.parametrize("truth", [0.005, 0.012, 0.03])
def test_the_interval_covers_the_truth_wherever_it_stops(truth):
    found = [stopping.estimate(draws(seed, truth, 0.01)).interval for seed in range(1000)]
    assert sum(abs(one.mean - truth) <= one.half_width for one in found) >= 950


def test_the_interval_is_students_at_a_third_of_the_risk():
    values = draws(0, -0.2, 0.01)
    found = stopping.estimate(values).interval
    low, high = stats.ttest_1samp(values(4), 0).confidence_interval(1 - 0.05 / 3)
    assert (found.mean - found.half_width, found.mean + found.half_width) == pytest.approx((low, high))


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.05])
def test_a_change_that_does_nothing_seldom_wins_or_loses_though_tuning_is_noisy_too(design, noise):
    verdicts = Counter(ablate(design, World(gain(0), seed, noise)).verdict for seed in range(200))
    assert verdicts["better"] + verdicts["worse"] <= 10


@pytest.mark.parametrize(("nats", "verdict"), [(0.03, "better"), (-0.03, "worse")])
def test_a_difference_of_the_published_size_is_found(design, nats, verdict):
    assert sum(ablate(design, World(gain(nats), seed)).verdict == verdict for seed in range(50)) >= 47


def test_a_plain_answer_takes_the_fewest_seeds_and_none_that_chose_a_rate(on_the_grid):
    world = World(gain(0.2))
    found = ablate(on_the_grid, world)
    assert (found.verdict, found.difference.n) == ("better", 4)
    assert [(check.standing, check.difference.n) for check in found.checks] == [("holds", 2)] * 3
    assert found.extra_time == pytest.approx(0.5)
    tuning = {result for trial, result in world.trained.items() if trial.seed in TUNING_SEEDS}
    assert not tuning & {result for pair in found.pairs for result in pair}


def test_a_change_that_only_moves_the_best_rate_is_a_tie(on_the_grid):
    world = World(gain(0), noise=0.001, best=lambda settings: 0.00025 if "placement" in settings else 0.016)
    found = ablate(on_the_grid, world)
    assert (found.verdict, found.change.rate, found.baseline.rate) == ("tie", 0.00025, 0.016)


@pytest.mark.parametrize(
    ("setting", "then", "factor", "standing"),
    [
        (("steps", "4000"), 0.1, "length", "reverses"),
        (("steps", "4000"), 0.0, "length", "vanishes"),
        (("steps", "1000"), 0.1, "length", "reverses"),
        (("init", "gpt2"), 0.0, "init", "vanishes"),
    ],
)
def test_a_gain_that_does_not_last_depends(design, setting, then, factor, standing):
    found = ablate(design, World(gain(0.1, lambda settings: setting in settings.items(), then)))
    assert (found.verdict, found.depends_on, found.as_set_up) == ("depends", [factor], "better")
    assert standing in found.reason


def test_a_tie_that_becomes_a_difference_depends(design):
    found = ablate(design, World(gain(0, lambda s: s.get("steps") == "4000", -0.1), noise=0.001))
    assert (found.verdict, found.depends_on) == ("depends", ["length"])


def test_a_longer_run_that_only_needs_a_lower_rate_overturns_nothing(design):
    def best(settings):
        return 0.001 if "placement" in settings and settings.get("steps") == "4000" else 0.008

    assert ablate(design, World(gain(0.1), best=best)).verdict == "better"


@pytest.mark.parametrize(("control_gains", "verdict"), [(0.1, "depends"), (0.02, "better")])
def test_the_baseline_gets_branches_as_small(design, control_gains, verdict):
    def start(settings):
        return {
            "branch_size": 0.06
            if "placement" in settings
            else 0.5 * float(settings.get("shortcut.branch", 1))
        }

    found = ablate(design, World(lambda s: -control_gains if "shortcut" in s else gain(0.1)(s), start=start))
    assert found.checks[-1].variant.settings.endswith("shortcut.branch=0.125")
    assert (found.verdict, found.depends_on) == (verdict, ["branch size"] * (verdict == "depends"))


def test_the_baseline_gets_as_many_parameters(design):
    def count(settings):
        return round(1000 + 32 * 10 * float(settings.get("ffn_mult", 4))) + 640 * ("placement" in settings)

    world = World(lambda s: -0.3 * math.log(count(s) / count({})), start=lambda s: {"parameters": count(s)})
    found = ablate(design, world)
    assert (found.checks[-1].variant.settings, found.depends_on) == ("ffn_mult=6.0", ["parameters"])


def test_a_gain_that_is_only_less_overfitting_depends_on_the_repeated_text(design):
    world = World(gain(0.1))

    def train(trials):
        return [replace(run, train_loss=3 - run.loss) for run in world(trials)]

    assert ablate(design, train).verdict == "better"
    assert ablate(design, train, repeats_text=True).depends_on == ["repeated text"]


@pytest.mark.parametrize(
    ("learns", "verdict"), [((False,), "worse"), ((True,), "better"), ((), "undecided")], ids=str
)
def test_dead_runs_give_no_difference(design, learns, verdict):
    found = ablate(design, World(lambda settings: 0.0 if ("placement" in settings) in learns else None))
    assert (found.verdict, found.difference) == (verdict, None)


def test_a_change_that_dies_on_one_seed_is_not_better_for_its_survivors(design):
    found = ablate(design, World(gain(0.1, lambda settings: settings["seed"] == 3, None)))
    assert (found.verdict, found.depends_on) == ("depends", ["seed"])
    assert "1 of 10 seeds" in found.reason


def test_a_baseline_that_only_just_misses_the_margin_for_learning_has_not_lost(design):
    world = World(gain(0.12))
    found = ablate(design, lambda trials: [replace(run, learned=run.loss < 1.54) for run in world(trials)])
    assert (found.change.learned, found.baseline.learned, found.verdict) == (True, False, "undecided")


def test_a_change_that_is_dead_under_one_init_only_depends_on_it(design):
    found = ablate(design, World(gain(0.1, lambda settings: "init" not in settings, None)))
    assert (found.as_set_up, found.verdict, found.depends_on) == ("worse", "depends", ["init"])
