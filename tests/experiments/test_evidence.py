"""A verdict needs three seeds, a baseline that learns and a best rate inside the grid."""

import pytest

import normlab
from normlab.experiments.readings import Sample
from normlab.experiments.spec import Claim
from normlab.experiments.trained import Trained
from normlab.experiments.undecided import what_it_needs
from normlab.experiments.verdicts import UNDECIDED, conclude
from support import configure
from synthetic import make_run

RATES = [1e-3, 2e-3, 4e-3]
INSIDE = [2.2, 2.0, 2.1]
SIDES = {"of": {"norm": "rmsnorm"}, "minus": {"norm": "layernorm"}}


def claim(*checks):
    return Claim(claim="", refuted_if="", checks=[{"label": "", **check} for check in checks])


def study(folder, seeds=3, stalled=(), tuned=(INSIDE, INSIDE), tuning_seeds=1):
    """RMSNorm ends 0.5 nats under LayerNorm. `tuned` has each one's losses at the rates."""

    def trial(norm, lr, seed, loss):
        has_stalled = (norm, seed) in stalled or (norm, seed, lr) in stalled
        summary = {"val_loss": loss, "outcome": "stalled" if has_stalled else "learned"}
        run = make_run(folder / f"{norm}-{lr}-{seed}", summary=summary, norm=norm, lr=lr, seed=seed)
        return configure(f"norm={norm}", f"lr={lr}", f"seed={seed}"), normlab.Run(run)

    ends = {"rmsnorm": 2.0, "layernorm": 2.5}
    final = [trial(norm, RATES[1], seed, loss) for norm, loss in ends.items() for seed in range(seeds)]
    tuning = [
        trial(norm, rate, 100 + seed, loss)
        for norm, losses in zip(ends, tuned, strict=False)
        for rate, loss in zip(RATES, losses, strict=True)
        for seed in range(tuning_seeds)
    ]
    return Trained({"": final}, {"": tuning}).samples()


@pytest.mark.parametrize(
    ("design", "needs"),
    [
        ({}, None),
        ({"tuned": ()}, None),
        ({"stalled": [("layernorm", seed) for seed in range(3)]}, None),
        ({"seeds": 2}, "at least 3 seeds"),
        ({"stalled": [("layernorm", 0), ("rmsnorm", 2)]}, "a baseline that learns"),
        ({"tuned": ([2.2, 2.1, 2.0], INSIDE)}, "the highest one tried for norm=rmsnorm"),
        ({"tuned": (INSIDE, [2.0, 2.1, 2.2])}, "the lowest one tried for norm=layernorm"),
        # The rate with the lowest mean is not the one in use if a tuning seed failed there.
        (
            {"tuning_seeds": 2, "stalled": [("rmsnorm", 101, RATES[1])]},
            "the highest one tried for norm=rmsnorm",
        ),
        (
            {"tuning_seeds": 2, "stalled": [("rmsnorm", 101, RATES[2])], "tuned": ([2.2, 2.1, 2.0], INSIDE)},
            None,
        ),
    ],
)
def test_weak_evidence_neither_supports_nor_refutes(design, needs, tmp_path):
    samples = study(tmp_path, **design)
    true, false = (conclude(claim(SIDES | bound), samples) for bound in ({"below": 0}, {"above": 0}))
    assert [true.verdict, false.verdict] == ([UNDECIDED] * 2 if needs else ["supported", "not supported"])
    assert needs is None or needs in what_it_needs(true)


@pytest.mark.parametrize(("seeds", "verdict"), [(1, UNDECIDED), (2, UNDECIDED), (3, "supported")])
def test_a_count_needs_three_seeds_too(seeds, verdict, tmp_path):
    learned = claim({"measure": "learned", "of": {"norm": "rmsnorm"}, "above": 0})
    assert conclude(learned, study(tmp_path, seeds, tuned=())).verdict == verdict


def test_a_failure_counts_only_beside_a_model_that_learns(tmp_path):
    samples = study(tmp_path, stalled=[("rmsnorm", seed) for seed in range(3)])
    fails = {"measure": "learned", "of": {"norm": "rmsnorm"}, "below": 1}
    baseline = {"measure": "learned", "of": {"norm": "layernorm"}, "above": 0, "premise": True}
    assert conclude(claim(fails), samples).verdict == UNDECIDED
    assert conclude(claim(baseline, fails), samples).verdict == "supported"


@pytest.mark.parametrize(("tuning_seeds", "verdict"), [(1, UNDECIDED), (3, "supported")])
def test_a_best_rate_has_only_the_seeds_that_chose_it(tuning_seeds, verdict, tmp_path):
    same = claim(SIDES | {"measure": "best_rate", "above": -1, "below": 1})
    assert conclude(same, study(tmp_path, tuning_seeds=tuning_seeds)).verdict == verdict


@pytest.mark.parametrize(
    ("losses", "learns_at", "verdict"),
    [(INSIDE, 2e-3, "supported"), (INSIDE, None, UNDECIDED), ([2.0, 2.1, 2.2], 1e-3, UNDECIDED)],
)
def test_a_sensitivity_is_measured_from_a_best_rate_that_learns_inside_the_grid(losses, learns_at, verdict):
    samples = [
        Sample("", {"lr": rate, "seed": seed}, lambda _, loss=loss: loss, learned=rate == learns_at)
        for rate, loss in zip(RATES, losses, strict=True)
        for seed in range(3)
    ]
    assert conclude(claim({"measure": "lr_sensitivity", "of": {}, "below": 1}), samples).verdict == verdict
