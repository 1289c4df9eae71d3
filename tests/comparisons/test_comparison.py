import random

import pytest
from numpy import nan

from histories import curve, write_cell, write_run
from normlab.comparisons import compare, differing_keys
from normlab.report.tables import to_csv


def seeds(folder, losses, first=0, **asked):
    return [write_cell(folder, loss, seed=seed, **asked) for seed, loss in enumerate(losses, first)]


def said(comparison):
    return " ".join(comparison.warnings + comparison.notes)


def test_pairing_by_seed_finds_what_the_seeds_spread_hides(tmp_path):
    runs = seeds(tmp_path, [2.0, 2.5, 3.0], norm="layernorm") + seeds(
        tmp_path, [2.1, 2.61, 3.09], norm="rmsnorm"
    )
    comparison = compare(runs)
    assert (comparison.keys, differing_keys(runs)) == (["norm"], ["norm", "seed"])
    (found,) = comparison.differences
    assert (found.group.label, found.against.label) == ("norm=rmsnorm", "norm=layernorm")
    assert (found.verdict, found.paired, found.delta.mean) == ("worse", True, pytest.approx(0.1))
    assert found.group.loss.half_width > 1
    assert said(comparison) == ""


@pytest.mark.parametrize(
    ("other", "first", "verdict", "paired"),
    [
        ([2.6, 2.4, 2.55], 0, "cannot be told apart", True),
        ([2.5, 2.51, 2.49], 0, "cannot be told apart", True),
        ([3.0], 0, "cannot be told apart with one seed", True),
        ([3.0, 3.01, 3.02], 5, "worse", False),
        ([2.0, nan, 2.0], 0, "diverged: 1 of 3 against 0 of 3", True),
        ([nan, nan, nan], 0, "diverged: 3 of 3 against 0 of 3", False),
    ],
)
def test_verdicts(tmp_path, other, first, verdict, paired):
    runs = seeds(tmp_path, [2.5, 2.51, 2.49], placement="deep") + seeds(
        tmp_path, other, first, placement="post"
    )
    (found,) = compare(runs).differences
    assert (found.verdict, found.paired) == (verdict, paired)


def test_failed_seeds_are_counted_not_dropped(tmp_path):
    runs = seeds(tmp_path, [2.5, 2.7, 3.4, nan])
    runs += seeds(tmp_path, [2.0], 4, summary={"status": "crashed"})
    runs += seeds(tmp_path, [2.0], 5, summary={"status": "interrupted"})
    (group,) = compare(runs).groups
    assert group.outcomes == "2 learned, 1 stalled, 1 diverged, 1 crashed, 1 unfinished"
    assert (group.loss.n, group.loss.mean) == (3, pytest.approx(8.6 / 3))


def test_each_method_competes_at_its_own_best_rate(tmp_path):
    losses = {"pre": [2.9, 2.6, 2.4], "post": [2.8, 2.3, nan]}
    runs = [
        write_cell(tmp_path, loss, placement=placement, lr=rate)
        for placement in losses
        for rate, loss in zip([1e-4, 1e-3, 1e-2], losses[placement], strict=True)
    ]
    comparison = compare(runs)
    post, pre = comparison.rates
    assert (post.best.settings["lr"], post.edge, pre.best.settings["lr"], pre.edge) == (
        1e-3,
        None,
        1e-2,
        "highest",
    )
    assert pre.sensitivity == pytest.approx((0.5 + 0.2) / 3)
    assert post.sensitivity == pytest.approx((0.5 + 5.6 - 2.3) / 3)
    (found,) = comparison.differences
    assert (found.group.runs, found.against.runs) == (pre.best.runs, post.best.runs)
    (warning,) = comparison.warnings
    assert "placement=pre" in warning and "edge" in warning


def test_crash_at_a_higher_rate_does_not_hide_the_edge(tmp_path):
    runs = [write_cell(tmp_path, loss, lr=rate) for rate, loss in [(1e-4, 2.9), (1e-3, 2.5)]]
    runs.append(write_cell(tmp_path, 3, lr=1e-2, summary={"status": "crashed"}))
    assert compare(runs).rates[0].edge == "highest"


def test_methods_compete_at_equal_depth_and_depths_sort_as_numbers(tmp_path):
    runs = [
        write_cell(tmp_path, 2 + depth / 100 + (placement == "post") / 10, placement=placement, depth=depth)
        for placement in ("pre", "post")
        for depth in (48, 6, 12)
    ]
    comparison = compare(runs)
    assert [group.settings["depth"] for group in comparison.groups] == [6, 12, 48] * 2
    pairs = [(one.group.settings["depth"], one.against.settings["depth"]) for one in comparison.differences]
    assert pairs == [(6, 6), (12, 12), (48, 48)]
    assert len(compare(runs[:3]).differences) == 2
    assert to_csv(compare(random.Random(0).sample(runs, 6))) == to_csv(comparison)


def test_what_follows_from_a_method_is_no_column_but_is_printed(tmp_path):
    runs = [
        write_cell(tmp_path, 2.5, placement="pre", unasked={"warmup": 0.1, "out": "a"}),
        write_cell(tmp_path, 2.5, placement="post", unasked={"warmup": 0.1, "out": "b"}),
        write_cell(
            tmp_path, 2.5, placement="ngpt", unasked={"warmup": 0, "norm": "none", "placement.alpha": 1}
        ),
    ]
    comparison = compare(runs)
    assert comparison.keys == ["placement"]
    assert comparison.notes == ["placement=ngpt comes with norm=none warmup=0."]


def test_methods_own_parameter_is_a_column_only_when_it_was_varied(tmp_path):
    runs = [
        write_cell(tmp_path, 2.5, norm="layernorm", unasked={"norm.eps": 1e-5}),
        write_cell(tmp_path, 2.5, norm="rmsnorm", unasked={"norm.eps": 1e-6}),
    ]
    assert (differing_keys(runs), said(compare(runs))) == (["norm"], "")
    runs.append(write_cell(tmp_path, 2.5, norm="rmsnorm", **{"norm.eps": 1e-3}))
    assert differing_keys(runs) == ["norm", "norm.eps"]


def test_second_difference_beside_the_method_is_a_column_and_a_warning(tmp_path):
    comparison = compare(
        [write_cell(tmp_path, 2.5, placement="pre"), write_cell(tmp_path, 2.4, placement="post", lr=3e-3)]
    )
    assert comparison.keys == ["placement", "lr"]
    assert "placement and lr change together" in said(comparison)


@pytest.mark.parametrize(
    ("other", "key", "word"),
    [
        ({"summary": {"data_hash": "b" * 64, "code_hash": "1"}}, "text", "differ in data"),
        ({"summary": {"data_hash": "a" * 64, "code_hash": "2"}}, "code", "differ in the code"),
        ({"steps": 900}, "steps", "differ in budget"),
        ({"unasked": {"lr": 0.5}}, "lr", "edge"),
        ({"summary": {"parent": {"run": "x/y", "step": 5}}}, "branch", ""),
    ],
)
def test_unlike_runs_are_never_pooled_as_seeds(tmp_path, other, key, word):
    first = write_cell(tmp_path, 2.5, summary={"data_hash": "a" * 64, "code_hash": "1"})
    comparison = compare([first, write_cell(tmp_path, 2.6, seed=1, **other)])
    assert (comparison.keys, len(comparison.groups)) == ([key], 2)
    assert word in said(comparison)


def test_losses_on_different_texts_are_not_subtracted(tmp_path):
    runs = [
        write_cell(tmp_path, 2.5, summary={"data_hash": name * 9}, **{"data.path": f"/texts/{name}.txt"})
        for name in "ab"
    ]
    comparison = compare(runs)
    assert [group.label for group in comparison.groups] == ["text=a.txt", "text=b.txt"]
    assert comparison.differences == []


def test_run_that_crashed_before_reading_its_text_stays_with_its_group(tmp_path):
    runs = [
        write_cell(tmp_path, 2.5, summary={"data_hash": "a", "code_hash": "1"}),
        write_cell(tmp_path, 2.5, seed=1, summary={"status": "crashed"}),
    ]
    assert [group.outcomes for group in compare(runs).groups] == ["1 learned, 1 crashed"]


def test_copy_of_a_run_is_not_another_seed(tmp_path):
    runs = (
        seeds(tmp_path, [2.0], summary={"status": "interrupted"})
        + seeds(tmp_path, [2.5])
        + seeds(tmp_path, [2.5])
    )
    comparison = compare(runs)
    assert (comparison.groups[0].outcomes, comparison.groups[0].loss.half_width) == ("1 learned", None)
    assert len(comparison.warnings) == 2


def test_runs_from_a_users_own_loop(tmp_path):
    foreign = {"val_loss": None, "floor_loss": None, "source": "probe"}
    runs = [
        write_run(
            tmp_path / str(index), [end] * 50, config={"name": name, "lr": None, "tags": [1]}, **foreign
        )
        for index, (name, end) in enumerate([("a", 1.0), ("a", 1.2), ("b", 2.0)])
    ]
    comparison = compare(runs)
    assert (comparison.keys, comparison.metric) == (["name"], "train_loss")
    assert [group.loss.mean for group in comparison.groups] == pytest.approx([1.1, 2.0])
    mixed = compare([*runs, write_run(tmp_path / "own", curve(2.5), source="train")])
    assert mixed.metric == "val_loss"
    assert [bool(group.loss) for group in mixed.groups] == [False, False, True]


def test_no_runs():
    assert compare([]).groups == differing_keys([]) == []


@pytest.mark.parametrize("other", [{"size": "small", "unasked": {"mask_rate": 0.15}}, {"eval.tokens": 256}])
def test_losses_on_different_targets_are_not_subtracted(tmp_path, other):
    usual = {"size": "tiny", "mask_rate": 0.25, "eval.tokens": 4096}
    other = other | {"unasked": usual | other.get("unasked", {})}
    comparison = compare([write_cell(tmp_path, 2.5, unasked=usual), write_cell(tmp_path, 2.4, **other)])
    assert comparison.differences == []
    assert "losses are not comparable" in said(comparison)


def test_crash_at_one_rate_makes_the_sensitivities_unlike(tmp_path):
    runs = [write_cell(tmp_path, 2.5 + lr, placement="pre", lr=lr) for lr in (0.001, 0.01, 0.1)]
    runs += [write_cell(tmp_path, 2.5 + lr, placement="post", lr=lr) for lr in (0.001, 0.01)]
    runs.append(write_cell(tmp_path, 3, placement="post", lr=0.1, summary={"status": "crashed"}))
    assert "sensitivities are not comparable" in said(compare(runs))
