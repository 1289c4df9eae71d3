"""What is said of a plain log, whatever its spacing, its noise and the step at which it starts."""

import numpy as np
import pytest

from foreign_logs import falling, one, table, verdict, write_state, write_table
from histories import curve, write_run
from normlab import load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.judge import explain, judge
from normlab.runs import Run, RunWriter

SPACINGS = pytest.mark.parametrize(("records", "every"), [(60, 5), (40, 500), (3000, 1)])


@pytest.fixture
def read(tmp_path):
    return lambda *curves, **options: one(write_table(tmp_path / "log.tsv", *curves, **options))


@SPACINGS
@pytest.mark.parametrize(
    ("start", "end", "noise"),
    [(11, 2.5, 0.01), (11, 2.5, 0.1), (1.3, 1.1, 0.06), (2.05, 2, 0.003), (2, 0.001, 0.3), (1.5, 0.7, 0.5)],
)
def test_a_healthy_run_has_no_event(records, every, start, end, noise, read):
    for seed in range(5):
        run = read(falling(records, start, end, noise, seed), every)
        assert verdict(run) == ("undecided", {})
        assert "nothing in the curves looks wrong" in explain(run).headline


@SPACINGS
@pytest.mark.parametrize("place", [0.1, 0.5, 0.9])
def test_a_spike_is_dated_and_said_to_recover_or_not(records, every, place, read):
    at, loss = int(records * place), falling(records, 3, 2)
    loss[at : at + 2] *= 2
    run = read(loss, every)
    assert verdict(run) == ("undecided", {"spike": every * (at + 1)})
    assert f"has recovered by step {every * (at + 3)}" in run.summary["findings"][0]["evidence"]
    loss = falling(records, 2, 2)
    loss[at:] += 0.4 + 3 * 0.3 ** np.arange(records - at)
    run = read(loss, every, first=100_000)
    assert verdict(run) == ("undecided", {"spike": 100_000 + every * at})
    assert "never fully recovers" in run.summary["reason"]


def test_a_slow_spike_and_the_one_that_lasts_are_found_among_others(read):
    loss = falling(5000, 2, 2)
    loss[1000:1200] += 3 * np.sin(np.linspace(0, np.pi, 200))
    loss[1500:4000:250] = 20
    loss[4500:] += 0.8
    run = read(loss)
    (finding,) = run.summary["findings"]
    assert 1000 < finding["step"] < 1030
    assert "12 spikes in all, and the one at step 4501 never fully recovers" in finding["evidence"]


@SPACINGS
@pytest.mark.parametrize(
    ("start", "end", "blown"), [(1.4, 1.2, 7.5), (11, 2.5, 7), (3, 2, np.nan), (3, 2, 1e30)]
)
def test_a_loss_that_stays_blown_up_has_diverged(records, every, start, end, blown, read):
    loss = falling(records, start, end)
    loss[records // 2 :] = falling(records - records // 2, 2 * blown, blown)
    run = read(loss, every)
    assert run.summary["outcome"] == "diverged"
    assert {event.step for event in explain(run).events} == {every * (records // 2 + 1)}


def test_a_high_last_record_and_a_passing_nan_are_no_divergence(read):
    loss = falling(100)
    loss[[50, 99]] = np.nan, 30
    assert verdict(read(loss)) == ("undecided", {"non_finite": 51, "spike": 100})


def test_a_nan_that_the_trainer_logs_as_zero_is_divergence_and_an_overflow_is_not(tmp_path):
    loss, norms = falling(60), np.ones(60)
    norms[[3, 59]] = np.inf
    assert verdict(one(write_state(tmp_path, loss, grad_norm=norms))) == ("undecided", {})
    loss[40:], norms[40:] = 0, np.nan
    for columns in ({"grad_norm": norms}, {}):
        assert verdict(one(write_state(tmp_path, loss, **columns))) == ("diverged", {"non_finite": 205})
    assert verdict(one(write_state(tmp_path, falling(60, 1, 0).round(2)))) == ("undecided", {})


@SPACINGS
def test_a_level_loss_has_stalled_unless_something_excuses_it(records, every, read):
    level = falling(records, 6.9, 6.9)
    assert verdict(read(level, every)) == ("stalled", {})
    assert verdict(read(level, every, first=1_000_000)) == ("undecided", {})
    assert verdict(read(level[:20])) == ("undecided", {})
    assert verdict(read(level, every, val_loss=np.linspace(7, 6.8, records))) == ("undecided", {})


def test_a_rate_of_zero_is_named_however_noisy_the_loss(read):
    run = read(falling(20, 1.5, 1.5, noise=0.2), lr=np.zeros(20))
    assert (run.summary["outcome"], run.summary["reason"][:22]) == ("stalled", "The learning rate is 0")
    (event,) = explain(read(falling(60), lr=np.linspace(1, -1, 60).clip(0))).events
    assert (event.kind, event.step) == ("zero_lr", 31)
    assert not explain(read(falling(60), lr=np.linspace(1, 0, 60))).events


def test_a_slow_rise_and_an_exploding_gradient_are_named(read):
    run = read(
        falling(500) + np.linspace(-1, 1, 500).clip(0), grad_norm=np.where(np.arange(500) < 400, 1, 1e4)
    )
    assert [event.kind for event in explain(run).events] == ["rise", "exploding"]
    assert verdict(run) == ("undecided", {"exploding": 401})


@pytest.mark.parametrize(
    ("evaluations", "step"),
    [
        ([0.4, 0.35, 0.48], 300),
        ([2, 1.6, 1.5, 1.55, 1.6, 1.7, 1.8, 1.85, 1.9, 1.95], 120),
        ([0.4, 0.35, 0.36], None),
        ([2, 1.6, 1.5, 1.45, 1.4, 1.4, 1.38, 1.37, 1.36, 1.9], None),
        (falling(30, 2, 1.5, noise=0.05), None),
    ],
)
def test_overfitting_needs_a_lasting_rise_of_the_validation_loss(evaluations, step, tmp_path):
    run = one(write_state(tmp_path, np.linspace(2, 0.2, 60), evaluations=evaluations))
    assert verdict(run)[1].get("overfitting") == step


@pytest.mark.parametrize(("end", "kinds"), [(1.0, ["overfitting"]), (5.0, [])])
def test_normlabs_own_runs_can_overfit_too(end, kinds, tmp_path):
    run = write_run(tmp_path, curve(end), val_loss=None)
    with RunWriter(tmp_path) as writer:
        writer.append("eval", ["val_loss"], [100, 200, 300], [[3.0], [3.5], [4.0]])
    assert [finding.kind for finding in judge(Run(run.path)).findings] == kinds


def test_any_numbers_get_a_verdict(read):
    rng = np.random.default_rng(0)
    for length in (1, 2, 3, 7, 8, 9, 40):
        for _ in range(12):
            pool = rng.choice([0, -2, 1, 1e-300, 1e300, np.nan, np.inf], rng.integers(1, 4))
            columns = {name: rng.choice(pool, length) for name in ("loss", "val_loss", "lr", "grad_norm")}
            run = read(**columns, first=0)
            assert explain(run).outcome == run.summary["outcome"] != "learned"


def test_the_table_takes_a_logs_final_loss_from_its_end_wherever_it_starts(tmp_path):
    steps = np.arange(100_001, 101_001)
    rows = [f"{step},{3.0 if step < 100_900 else 2.5}" for step in steps]
    (tmp_path / "late.csv").write_text("\n".join(["step,loss", *rows]))
    assert compare(load_runs(tmp_path / "late.csv")).groups[0].loss.mean == 2.5


def is_all_clear(run):
    return "nothing in the curves looks wrong" in explain(run).headline


def policy(folder, seed=0, **changes):
    """Healthy GRPO: the loss is a multiple of the KL, or noise around 0, and the reward is noisy."""
    rng, share = np.random.default_rng(seed), np.linspace(0, 1, 200)
    kl = 0.05 * share**2 * rng.lognormal(0, 0.5, 200)
    columns = {
        "loss": rng.normal(0, 0.3, 200) if seed % 2 else 0.04 * kl,
        "reward": rng.binomial(4, 0.1 + 0.6 * share) / 4,
        "kl": kl,
        "grad_norm": rng.lognormal(-1, 1, 200) * (rng.random(200) < 0.8),
    }
    return one(
        write_state(folder, every=1, **{k: v for k, v in (columns | changes).items() if v is not None})
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_policy_is_judged_by_its_reward_or_not_at_all(seed, tmp_path):
    run = policy(tmp_path, seed)
    assert is_all_clear(run) and "The mean reward rises" in run.summary["reason"]
    run = policy(tmp_path, seed, reward=None, kl=None)
    assert verdict(run) == ("undecided", {})
    assert "shows nothing" in run.summary["reason"] and not is_all_clear(run)


@pytest.mark.parametrize(
    ("column", "before", "after", "kind"),
    [("reward", 0.8, 0.1, "reward_fall"), ("kl", 0.02, 40, "kl_jump"), ("grad_norm", 0.5, 5e3, "exploding")],
)
def test_a_policy_in_trouble_is_found(column, before, after, kind, tmp_path):
    values = np.r_[falling(140, before, before, 0.1), falling(60, after, after, 0.1)]
    assert [(event.kind, event.step) for event in explain(policy(tmp_path, **{column: values})).events] == [
        (kind, 141)
    ]


def test_the_loss_of_dpo_should_fall_although_it_logs_rewards(read):
    loss = np.r_[falling(50, 0.69, 0.3), np.full(50, 9)]
    assert read(loss, **{"rewards/chosen": 1, "rewards/margins": 1}).summary["outcome"] == "diverged"


def test_zeros_earn_no_all_clear(tmp_path):
    zeros = np.zeros(60)
    run = one(write_state(tmp_path, zeros, grad_norm=zeros, learning_rate=zeros + 1e-4))
    assert explain(run).headline.startswith("Stalled, because the gradient is 0")
    assert not is_all_clear(one(write_state(tmp_path, zeros)))
    assert one(write_state(tmp_path, zeros, grad_norm=zeros + np.nan)).summary["outcome"] == "diverged"
    run = one(write_state(tmp_path, np.r_[falling(30), zeros[:30]], grad_norm=zeros + 1.41))
    assert [(event.kind, event.step) for event in explain(run).events] == [("zero_loss", 155)]
    # A mean of nothing at the start, and a norm that is rounded away.
    assert is_all_clear(one(write_state(tmp_path, np.r_[0, falling(59)], grad_norm=zeros)))


def test_a_nan_that_the_trainer_replaced_shows_in_the_gradient(tmp_path):
    run = one(write_state(tmp_path, falling(60), grad_norm=np.r_[np.ones(40), np.full(20, np.nan)]))
    assert verdict(run) == ("diverged", {"non_finite": 205})
    assert "the Trainer replaces a NaN loss with the recent mean" in " ".join(explain(run).notes)
    assert not is_all_clear(one(write_state(tmp_path, falling(60), grad_norm=np.r_[np.ones(59), np.nan])))


def test_a_few_records_can_show_a_blow_up_but_no_health(tmp_path, read):
    rows = zip([900, 901, 902, 903, 904, 905, 1200], [3.1, 3.2, 3.5, 7.4, 4.3, 7.7, 7.1], strict=True)
    run = one(table(tmp_path, "".join(f"iteration {step} | lm loss: {loss} |\n" for step, loss in rows)))
    assert (run.summary["outcome"], explain(run).events[0].step) == ("diverged", 903)
    assert not is_all_clear(read(falling(7)))


def test_a_loss_that_stops_before_its_log_earns_no_all_clear(tmp_path):
    rows = [f"{step},{loss}" for step, loss in enumerate([*falling(60), *[""] * 20], 1)]
    (event,) = explain(one(table(tmp_path, "\n".join(["step,loss", *rows])))).events
    assert (event.kind, event.step) == ("missing_loss", 61)
    rows = [f"{row},{'nan' if row.endswith(',') else 1}" for row in rows]
    run = one(table(tmp_path, "\n".join(["step,loss,grad_norm", *rows])))
    assert verdict(run) == ("diverged", {"non_finite": 61})


def test_a_comparison_of_logs_speaks_of_no_seeds_and_ranks_no_policy(tmp_path, capsys):
    write_state(tmp_path / "a", falling(60, end=2), evaluations=[3])
    write_state(tmp_path / "b", falling(60, end=3))
    write_state(tmp_path / "c", falling(60, end=4))
    policy(tmp_path / "d")
    assert [group.settings["name"] for group in compare(load_runs(tmp_path)).best] == ["a"]
    for form in ("terminal", "markdown", "latex"):
        assert main(["compare", str(tmp_path), "--format", form]) == 0
        said = "".join(capsys.readouterr()).replace(tmp_path.name, "")
        assert (
            "higher loss" in said and "Only some logs" in said and "seed" not in said and "pair" not in said
        )
