import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from normlab import load_runs
from normlab.cli.main import main
from normlab.judge import explain
from normlab.report import traces
from normlab.report.dashboard import Dashboard
from normlab.report.packing import rounded
from normlab.report.run_data import RunData
from normlab.report.run_set import RunSet
from normlab.report.summary import sentences
from normlab.runs import Run, RunWriter, grids
from support import child_env
from synthetic import append, history, make_run, settings


def told(folder):
    runs = load_runs(folder)
    return sentences(RunSet(runs), {run: explain(run) for run in runs})


def test_the_best_loss_says_when_a_seed_is_missing_from_it(tmp_path):
    for seed, outcome in enumerate(["learned", "learned", "diverged"]):
        make_run(tmp_path / f"pre{seed}", outcome, gain=3, placement="pre", seed=seed)
        make_run(tmp_path / f"post{seed}", "stalled", placement="post", seed=seed)
    assert "over the 2 of its 3 seeds" in told(tmp_path)[1]


def test_the_sentences_name_the_best_and_the_settings_under_which_all_failed(tmp_path):
    for placement in ("pre", "post"):
        for depth in (2, 4, 8):
            outcome = "stalled" if placement == "post" and depth > 2 else "learned"
            gain = 2 if (placement, depth) == ("pre", 8) else 1
            make_run(tmp_path / f"{placement}{depth}", outcome, gain=gain, placement=placement, depth=depth)
    outcome_counts, best, failures = told(tmp_path)
    assert outcome_counts == "6 runs that differ in placement and depth: 4 learned, 2 stalled."
    loss = Run(tmp_path / "pre8").summary["val_loss"]
    assert best.startswith(f"The best is placement=pre depth=8: validation loss {loss:.3f}")
    assert failures == (
        "Both runs with placement=post and depth ≥ 4 stalled. "
        "The first finding is vanishing, which starts at step 8 and later reaches layers 0-1."
    )


def test_the_best_is_held_against_the_other_depths_too(tmp_path):
    for seed, gain in enumerate([1, 2, 3]):
        make_run(tmp_path / f"a{seed}", gain=gain, placement="pre", depth=2, seed=seed)
        make_run(tmp_path / f"b{seed}", gain=3.5 - gain, placement="pre", depth=4, seed=seed)
        make_run(tmp_path / f"c{seed}", "stalled", placement="post", depth=2, seed=seed)
    assert told(tmp_path)[1].endswith("It cannot be told apart from placement=pre depth=4.")


def test_runs_without_a_verdict_are_not_said_to_have_failed(tmp_path):
    make_run(tmp_path / "a", placement="pre")
    make_run(tmp_path / "b", "stalled", placement="post")
    make_run(tmp_path / "c", placement="post", seed=1, summary={"status": "interrupted"})
    assert told(tmp_path)[2].startswith("The judged run with placement=post stalled.")


def test_a_run_that_two_folders_hold_counts_once(tmp_path):
    for name, seed in (("night-1/a", 0), ("night-2/a", 0), ("night-2/b", 1)):
        make_run(tmp_path / name, seed=seed)
    assert told(tmp_path)[0] == "2 runs that differ in seed: 2 learned."
    assert "/a repeats" in Dashboard([tmp_path]).write(tmp_path / "page.html").read_text("utf-8")


def test_runs_on_different_texts_have_no_best(tmp_path):
    make_run(tmp_path / "a", placement="pre")
    make_run(tmp_path / "b", placement="post", summary={"floor_loss": 4.0, "data_hash": "other"})
    assert not any("best" in sentence for sentence in told(tmp_path))


@pytest.mark.parametrize("seed", range(20))
def test_thinning_keeps_a_spike_a_dip_or_a_nan_wherever_it_falls(seed):
    random = np.random.default_rng(seed)
    count, depth = random.integers(300, 5000), random.integers(1, 20)
    values = np.logspace(0, -3, count)[:, None] * random.lognormal(0, 0.1, (count, depth))
    row, layer = random.choice([0, count - 1, *random.integers(count, size=4)]), random.integers(depth)
    values[row, layer] *= random.choice([100, 0.01, 0, np.nan, np.inf])
    grid = grids.grid("grad_norm", np.arange(1, count + 1), values, rows=random.integers(8, 150))
    assert {1, row + 1, count} <= set(grid.steps)
    assert len(grid.steps) <= 151
    assert np.all((grid.starts < grid.steps) & (grid.steps <= grid.ends))
    np.testing.assert_array_equal(grid.values, values[grid.steps - 1])


def test_a_lasting_jump_is_not_smoothed_into_the_steps_before_it(tmp_path):
    def jump(metrics, layers):
        metrics[:, 0] = np.where(np.arange(8000) < 4000, 2, 9)

    curve = traces.curve(Run(make_run(tmp_path, edit=jump, steps=8000, depth=1)), "loss")
    assert curve.steps[curve.middle > 2.01][0] == 4001


def test_plain_noise_leaves_runs_on_the_same_steps():
    values = np.random.default_rng(0).lognormal(0, 0.2, (1000, 48))
    grid = grids.grid("grad_norm", np.arange(1, 1001), values, rows=50)
    assert grid.steps.tolist() == [1, *range(20, 1001, 20)]


def test_steps_that_fp16_skipped_are_not_drawn_as_faults(tmp_path):
    metrics, layers = history(10, 2)
    layers[3] = np.inf
    with RunWriter(tmp_path) as writer:
        writer.begin(settings())
        append(writer, metrics, layers)
        writer.append("scaler", ["skipped"], range(1, 11), np.eye(10)[:, [3]])
    assert RunData.of(Run(tmp_path), 100).grids["grad_norm"].steps.tolist() == [1, 2, 3, 5, 6, 7, 8, 9, 10]


def test_rounding_keeps_its_precision_and_what_is_not_finite():
    values = np.random.default_rng(0).choice([-1, 1], 1000) * np.logspace(-37, 37, 1000)
    np.testing.assert_allclose(rounded(values, 7), values, rtol=2**-8)
    special = np.array([0, np.nan, np.inf, -np.inf, 1e-42], np.float32)
    np.testing.assert_array_equal(rounded(special, 7), special)
    assert np.isfinite(rounded([1e300], 7)).all()


def test_a_refresh_notices_new_steps_and_nothing_else(tmp_path):
    with RunWriter(tmp_path / "live") as writer:
        writer.begin(settings())
        append(writer, *history(20, 4), stop=10)
        dashboard = Dashboard([tmp_path])
        assert not dashboard.refresh()
        append(writer, *history(20, 4), start=10)
        assert dashboard.refresh()


def test_the_page_goes_into_the_first_folder_and_needs_no_torch(tmp_path):
    folders = [make_run(tmp_path / name, seed=seed) for seed, name in enumerate(["深 b", "a"])]
    code = (
        "import sys; from normlab.cli.main import main; main(['report', *sys.argv[1:]]);"
        "print({'torch', 'matplotlib', 'hydra'} & set(sys.modules))"
    )
    env = child_env(PYTHONUTF8="1")
    done = subprocess.run(
        [sys.executable, "-c", code, *folders], env=env, capture_output=True, encoding="utf-8"
    )
    assert done.stdout.splitlines() == [str(folders[0] / "report.html"), "set()"], done.stderr
    assert "2 runs that differ in seed" in (folders[0] / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing is not a folder"),
        (["empty"], "There are no runs in empty"),
        (["run", "-o", "run/summary.json"], "ends in .html"),
        (["run", "-o", "run/config.yaml/page.html"], "Cannot write"),
        (["run", "--export", "run/config.yaml"], "Choose another --export"),
        (["run", "--export", "out", "--statistic", "entropy"], "recorded attn_grad_norm, "),
        (["run", "--statistic", "stream_rms"], "--statistic needs --export"),
        (["run", "--every", "5"], "--every needs --watch"),
        (["run", "--watch", "--every", "nan"], "--every takes between"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    make_run(tmp_path / "run")
    (tmp_path / "empty").mkdir()
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["report", *arguments]))
    assert message in capsys.readouterr().err


def test_the_command_of_a_run_repeats_that_run_and_not_its_experiment(tmp_path):
    asked = ["placement=post", "experiment=warmup", "fresh=true", "jobs=2", "seed=1"]
    run = Run(make_run(tmp_path, summary={"overrides": asked}))
    assert RunData.of(run, 8).facts["command"] == "normlab train placement=post seed=1"


def test_the_sentences_of_a_random_search_need_little_memory(tmp_path):
    for index, (lr, warmup, decay) in enumerate(np.random.default_rng(0).random((60, 3)).tolist()):
        outcome = "stalled" if lr > 0.5 else "learned"
        make_run(tmp_path / str(index), outcome, lr=lr, warmup=warmup, weight_decay=decay, depth=1)
    run_set = RunSet(load_runs(tmp_path))
    tracemalloc.start()
    try:
        lines = sentences(run_set, {})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert " runs with lr ≥ 0.5" in lines[-1]
    assert peak < 3e6
