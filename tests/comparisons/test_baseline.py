import itertools

import pytest

from histories import write_cell
from normlab.comparisons import compare
from normlab.errors import ConfigError

GAINS = {"pre": 0, "mine": 0.1, "deep": 0.3}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """DeepNorm wins. The best rate is 0.01, but 0.001 for Pre-LN."""
    folder = tmp_path_factory.mktemp("runs")
    return [
        write_cell(
            folder,
            3 - GAINS[placement] - depth / 100 - 0.02 * ((lr == 0.001) == (placement == "pre")),
            summary={"labels": {"placement": {"pre": "Pre-LN"}.get(placement)}},
            placement=placement,
            depth=depth,
            lr=lr,
        )
        for placement, depth, lr in itertools.product(GAINS, (2, 6), (0.001, 0.01))
    ]


def pairs(comparison):
    return {
        (*one.group.settings.values(), *one.against.settings.values()): round(one.delta.mean, 6)
        for one in comparison.differences
    }


@pytest.mark.parametrize("term", ["placement=pre", "placement = pre-ln"])
def test_each_method_is_held_against_the_baseline_of_its_depth_each_at_its_best_rate(runs, term):
    assert pairs(compare(runs, baseline=[term])) == {
        (placement, depth, 0.01, "pre", depth, 0.001): -GAINS[placement]
        for placement in ("mine", "deep")
        for depth in (2, 6)
    }


def test_a_baseline_may_name_a_scale_a_rate_or_one_cell(runs):
    assert set(pairs(compare(runs, baseline=["depth=2"])).values()) == {-0.04}
    by_rate = pairs(compare(runs, baseline=["lr=1e-3"]))
    assert len(by_rate) == 6 and by_rate["mine", 6, 0.01, "mine", 6, 0.001] == -0.02
    one_cell = pairs(compare(runs, baseline=["placement=pre", "depth=2", "lr=0.01"]))
    assert len(one_cell) == 11 and {pair[3:] for pair in one_cell} == {("pre", 2, 0.01)}


def test_a_baseline_keeps_the_other_settings_equal_and_never_crosses_a_task_or_a_scale(tmp_path):
    cells = [("pre", "layernorm", 2), ("pre", "rmsnorm", 2), ("post", "rmsnorm", 2), ("post", "rmsnorm", 8)]
    runs = [
        write_cell(tmp_path, 2 + i / 10, placement=p, norm=n, depth=d, objective="mlm")
        for i, (p, n, d) in enumerate(cells)
    ]
    runs.append(write_cell(tmp_path, 2, placement="post", depth=2, objective="clm"))
    comparison = compare(runs, baseline=["placement=pre"])
    assert [(one.group.runs, one.against.runs) for one in comparison.differences] == [([runs[2]], [runs[1]])]
    assert "depth=8" in comparison.warnings[-1] and "objective=clm" in comparison.warnings[-1]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["pre"], "as in --baseline placement=pre"),
        (["seed=0"], "other than the seed"),
        (["placement=pre", "placement=deep"], "one value for each"),
        (["placment=pre"], "no setting placment"),
        (["placement=post"], "the runs have placement=pre, mine, deep"),
        (["placement=pre,depth=2"], "repeat --baseline"),
        (["norm=layernorm"], "Every run has norm=layernorm"),
    ],
)
def test_a_baseline_that_names_no_cell_is_refused(runs, terms, message):
    with pytest.raises(ConfigError, match=message):
        compare(runs, baseline=terms)
