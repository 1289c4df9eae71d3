import dataclasses
import json
import math
import re

import pytest
from pydantic import ValidationError

import normlab
from normlab.cli.main import main
from normlab.config import search_path
from normlab.errors import ConfigError
from normlab.experiments.cells import range_cell
from normlab.experiments.index import write_index
from normlab.experiments.measures import MEASURES, measure_named
from normlab.experiments.readings import Sample
from normlab.experiments.run import read_study, refuse_unknown_cells
from normlab.experiments.scanned import Scanned
from normlab.experiments.spec import Claim, Drawing, Study
from normlab.experiments.trained import Trained
from normlab.experiments.tuning import best_rates
from normlab.experiments.verdicts import conclude
from normlab.experiments.writeup import Exhibits, write_study
from normlab.sweeps.grid import expand
from normlab.trainer.launch import launch
from support import QUICK, configure
from support import normlab as command
from synthetic import make_run


def samples(**losses):
    return [
        Sample("", {"norm": norm, "seed": seed}, lambda _, loss=loss: loss)
        for norm, values in losses.items()
        for seed, loss in enumerate(values)
    ]


def claim(*bounds):
    checks = [{"label": "", "of": {"norm": "a"}, "minus": {"norm": "b"}, **bound} for bound in bounds]
    return Claim(claim="", refuted_if="", checks=checks)


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        # The differences are 0.1, 0.2 and 0.3: mean 0.2, standard error 0.0577, t = 4.303, so 0.2 +- 0.248.
        ([{"above": -0.05}], "supported"),
        ([{"above": -0.04}], "undecided at this scale"),
        ([{"above": -0.05, "below": 0.45}], "supported"),
        ([{"above": 0.45}], "not supported"),
        ([{"below": -0.05}], "not supported"),
        ([{"above": -1}, {"above": 0}], "undecided at this scale"),
        ([{"above": 0}, {"above": 1}], "not supported"),
    ],
)
def test_a_verdict_needs_the_whole_paired_interval(bounds, verdict):
    assert conclude(claim(*bounds), samples(a=[1.1, 5.2, 9.3], b=[1, 5, 9])).verdict == verdict


@pytest.mark.parametrize("runs", [{"a": [1, 1, 1]}, {"a": [1, 1, float("nan")], "b": [2, 2, 2]}])
def test_missing_values_decide_nothing(runs):
    assert conclude(claim({"below": 0}), samples(**runs)).verdict == "undecided at this scale"


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [([1] * 9, "supported"), ([1] * 8 + [0], "undecided at this scale"), ([0] * 9, "not supported")],
)
def test_a_count_needs_all_seeds_to_agree(ours, verdict):
    counted = claim({"measure": "learned", "above": 0})
    assert conclude(counted, samples(a=ours, b=[0] * 9)).verdict == verdict


@pytest.mark.parametrize(("bound", "verdict"), [(0, "not supported"), (5, "undecided at this scale")])
def test_a_claim_is_not_refuted_where_its_premise_fails(bound, verdict):
    tested = claim({"below": 0}, {"above": bound, "premise": True})
    assert conclude(tested, samples(a=[2, 3, 4], b=[1, 2, 3])).verdict == verdict


@pytest.mark.parametrize("value", [0, math.nan])
def test_gradients_that_are_all_lost_do_not_count_as_level(tmp_path, value):
    def lose(metrics, layers):
        layers[:] = value

    run = normlab.Run(make_run(tmp_path / "run", edit=lose))
    assert math.isnan(MEASURES["starvation"].of(run, configure()))


def test_a_number_says_how_many_of_its_runs_ended_early(tmp_path):
    cells = samples(a=[3, 4], b=[1, 2])
    cells[0] = dataclasses.replace(cells[0], early_ending="diverged")
    study = Study(question="", design="", claims=[claim({"above": 0})])
    evidence = Exhibits({}, [])
    write_study(tmp_path, "", "", study, [conclude(study.claims[0], cells)], evidence)
    assert "+2.000 ± 0.000 nats (1 of 4 runs diverged)" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("check", "where", "complaint"),
    [
        ({"of": {"norm": "rmsnrom"}}, {}, "names norm=rmsnrom, but its runs have norm=layernorm, rmsnorm"),
        ({"minus": {"depth": 3}}, {}, "names depth=3, but its runs have depth=1"),
        ({"of": {"norm.esp": 1}}, {}, "none of its runs has norm.esp"),
        ({}, {"placement": "pots"}, "the figure loss names placement=pots"),
    ],
)
@pytest.mark.parametrize("typed", [[], ["norm=layernorm"]])
def test_a_mistyped_value_is_refused_before_the_runs(
    check, where, complaint, typed, tmp_path, monkeypatch, capsys
):
    checks = [{"label": "", "of": {"norm": "rmsnorm"}, "above": 0} | check]
    study = {"question": "", "design": "", "claims": [{"claim": "", "refuted_if": "", "checks": checks}]}
    study["figures"] = {"loss": {"kind": "over_time", "caption": "", "where": where}}
    content = {"study": study, "depth": 1, "steps": 2, "grid": {"norm": "layernorm,rmsnorm"}}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "mine.yaml").write_text(json.dumps(content))
    assert main(["train", "experiment=mine", *typed]) == 2
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_a_check_that_fits_two_cells_is_refused():
    both = [Sample("", {"norm": "a", "seed": 0, "depth": depth}, float) for depth in (2, 4)]
    with pytest.raises(ConfigError, match="depth"):
        conclude(claim({"below": 0}), both)


@pytest.mark.parametrize("name", sorted(search_path.experiments()))
def test_each_check_of_a_shipped_study_finds_its_cells_at_base_size_too(name):
    typed = [f"experiment={name}", "size=base", "seed=5", *["data.path=x"] * ("wikitext" in name)]
    grid = expand(typed)
    cells = [Sample(part, c.flat(), lambda _: 1.0) for part, configs in grid.parts.items() for c in configs]
    refuse_unknown_cells(read_study(grid.experiment), grid.experiment, grid, typed[:1] + typed[3:])
    conclusions = [conclude(claim, cells) for claim in read_study(grid.experiment).claims]
    assert all(result.reading.estimate for conclusion in conclusions for result in conclusion.results)
    for part, configs in grid.parts.items():
        assert {config.heads for config in configs} == set(grid.experiment.parts[part].get("heads", [8]))


def test_measures_equal_the_same_read_from_the_data_frames(tmp_path):
    config = configure(
        *QUICK, "norm=prepbn", "depth=4", "steps=80", "lr=2e-2", "judge.margin=0.01", f"out={tmp_path}"
    )
    run = normlab.Run(launch(config).path)
    metrics, last = run.metrics.set_index("step"), run.layers.query("step == 80")
    under = (metrics.loss - metrics.floor).rolling(20).mean() <= -0.01
    typical = run.layers.query("step > 60").groupby("layer").grad_norm.median()
    measured = {name: measure.of(run, config) for name, measure in MEASURES.items()}
    assert measured["loss"] == run.summary["val_loss"]
    assert measured["steps_to_learn"] == (under.idxmax() if under.any() else 80)
    assert 10 ** measured["starvation"] == pytest.approx(typical[3] / typical[0])
    assert 10 ** measured["peak_gradient"] == pytest.approx(metrics.grad_norm.max())
    assert measured["lens_falls"] == pytest.approx((last.lens_loss.diff() < 0).sum() / 3)
    assert measured["deep_drop"] == pytest.approx(last.drop_loss_delta[2:].median())
    assert measured["fold_error"] < -4
    assert 10 ** measured["peak_logit"] == pytest.approx(run.layers.attn_max_logit.max())
    recorded = {
        "final.log_z": metrics.log_z[80],
        "change.log_z": metrics.log_z[80] - metrics.log_z[1],
        "change.grad_norm": math.log10(metrics.grad_norm[80] / metrics.grad_norm[1]),
        "peak.loss": metrics.loss.max(),
        "peak.grad_norm": math.log10(metrics.grad_norm.max()),
        "peak.grad_norm.first": math.log10(run.layers.query("layer == 0").grad_norm.max()),
        "final.stream_rms.last": math.log10(last.stream_rms.iloc[-1]),
        "final.attn_entropy": last.attn_entropy.max(),
        "final.qk_clip_logit": math.nan,
        "cpu_per_step": math.log10(run.summary["cpu_s"] / 80),
    }
    assert {name: measure_named(name).of(run, config) for name in recorded} == pytest.approx(
        recorded, nan_ok=True
    )
    assert 2 ** measured["best_rate"] == pytest.approx(2e-2)
    clipped = configure(*QUICK, "qk_clip=2", f"out={tmp_path}")
    run = normlab.Run(launch(clipped).path)
    largest = run.layers.groupby("step").qk_clip_logit.max()[
        run.metrics.set_index("step").qk_clipped_heads > 0
    ]
    assert MEASURES["logit_over_limit"].of(run, clipped) == pytest.approx(largest.median() / 2)


@pytest.mark.parametrize(
    ("check", "message"),
    [({"of": {"nrom": "a"}, "above": 0}, "no setting nrom"), ({"above": 1, "below": 0}, "nothing lies")],
)
def test_a_check_that_could_never_hold_is_refused_before_the_runs(check, message):
    with pytest.raises(ValidationError, match=message):
        claim(check)


@pytest.mark.parametrize("name", ["lose", "peak.lose", "mean.loss", "final.loss.last", "final.stream_rms.3"])
def test_an_unknown_measure_is_refused(name):
    with pytest.raises(ConfigError, match=f"no measure {name}"):
        measure_named(name)


def test_sensitivity_is_each_seeds_mean_loss_over_the_rates_minus_its_best():
    losses = {"a": [(2, 3, 7), (4, 1, 4)], "b": [(2, 2, 5), (1, 1, 1)]}
    cells = [
        Sample("", {"norm": norm, "seed": seed, "lr": lr}, lambda _, loss=loss: loss)
        for norm, seeds in losses.items()
        for seed, at_rates in enumerate(seeds)
        for lr, loss in enumerate(at_rates)
    ]
    tested = claim({"measure": "lr_sensitivity", "above": 0})
    [result] = conclude(tested, cells).results
    assert ([cell.mean for cell in result.reading.cells], result.reading.extremes) == ([2, 0.5], (1, 2))
    assert conclude(tested, cells[::3]).results[0].reading.estimate is None


@pytest.mark.parametrize(
    ("learned", "cell"), [("....", "none"), (".x..", "2"), (".xxx", "2 to 4"), ("xx.x", "1, 2, 4")]
)
def test_a_range_of_rates_hides_no_gap(learned, cell):
    assert range_cell({rate: mark == "x" for rate, mark in enumerate(learned, 1)}) == cell


def test_a_scan_refuses_what_only_training_uses():
    with pytest.raises(ValidationError, match="a scan takes no"):
        Study(question="", design="", claims=[], scan=True, ranking=True)


def test_a_check_of_a_scan_may_name_a_setting_that_is_not_swept():
    check = {"label": "", "measure": "stream_growth", "of": {"norm": "layernorm"}, "above": -9}
    study = Study(question="", design="", claims=[Claim(claim="", refuted_if="", checks=[check])], scan=True)
    scanned = Scanned([configure(*QUICK, f"seed={seed}") for seed in (0, 1, 2)], study)
    assert conclude(study.claims[0], scanned.samples()).verdict == "supported"


def test_a_figures_unknown_option_is_refused_before_the_runs():
    with pytest.raises(ValidationError, match="no option colum; it takes column, split"):
        Drawing(kind="over_time", caption="", options={"colum": "gap"})


def test_the_write_up_names_texts_a_lone_rate_and_a_figure_that_is_left_out(tmp_path):
    environment = dict.fromkeys(["hardware", "threads", "python", "torch"], "")
    trials = []
    for text in "ab":
        config = configure(*QUICK, "lr=1e-3", f"data.path={text}.txt")
        summary = {"environment": environment, "code_hash": "", "data_hash": text}
        trials.append((config, normlab.Run(make_run(tmp_path / text, summary=summary, **config.flat()))))
    drawing = Drawing(kind="over_time", caption="", options={"column": "lose"})
    study = Study(question="", design="", claims=[], figures={"mine": drawing})
    page = "\n".join(Trained({"": trials}, {"": trials}).evidence(study, tmp_path).sections)
    assert "mine is not drawn. No run has lose on record." in page
    assert "| a.txt | 0.001 (the only rate tried) | 1 learned |" in page


def test_each_text_has_its_own_best_rate(tmp_path):
    trials = [
        (
            configure(f"data.path={text}", f"lr={lr}"),
            normlab.Run(make_run(tmp_path / f"{text}{lr}", gain=gain)),
        )
        for text, lr, gain in [("a", 0.1, 3), ("a", 0.2, 1), ("b", 0.1, 1), ("b", 0.2, 2)]
    ]
    assert list(best_rates(trials).values()) == [0.1, 0.2]


def test_an_experiment_extends_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "first.yaml").write_text(STUDY + "depth: 3\nwidth: 16")
    (tmp_path / "experiments" / "second.yaml").write_text(
        "extends: first\ndepth: 5\nstudy: {question: Again}"
    )
    grid = expand(["experiment=second"])
    assert [(config.depth, config.width) for config in grid.configs] == [(5, 16)] * 4
    assert (grid.experiment.study["question"], grid.experiment.study["design"]) == ("Again", "Two rates.")


def test_the_index_never_replaces_a_readme_of_the_users(tmp_path):
    (tmp_path / "README.md").write_text("# Results\n\nMy notes.")
    write_index(tmp_path, [])
    assert (tmp_path / "README.md").read_text() == "# Results\n\nMy notes."


STUDY = """
study:
  question: Is a | b?
  design: Two rates.
  tune: {rates: [1e-9, 1e-2], seeds: [0, 7]}
  ranking: true
  baseline: {placement: pre}
  claims:
    - claim: Both fall under 5 nats
      refuted_if: they do not.
      checks: [{label: Loss, of: {placement: post}, below: 5}]
  figures:
    loss: {kind: over_time, caption: The loss.}
grid: {placement: "pre,post", seed: "1,2"}
"""


def test_a_rate_that_fails_on_one_tuning_seed_loses_to_a_steady_one(tmp_path):
    losses = {(1e-3, 0): 2.9, (1e-3, 1): 2.9, (3e-3, 0): 2.7, (3e-3, 1): 3.3}
    trials = [
        (
            configure(f"lr={lr}", f"seed={seed}"),
            normlab.Run(make_run(tmp_path / f"{lr}-{seed}", lr=lr, seed=seed, summary={"val_loss": loss})),
        )
        for (lr, seed), loss in losses.items()
    ]
    assert list(best_rates(trials[::2]).values()) == [3e-3]
    assert list(best_rates(trials).values()) == [1e-3]


@pytest.mark.parametrize(
    ("above", "back_off", "chosen"),
    [("stalled", 0.03, 1), ("stalled", 0.01, 2), ("stalled", 0, 2), ("learned", 0.03, 2)],
)
def test_tuning_steps_back_from_the_edge_only_where_that_costs_little(above, back_off, chosen, tmp_path):
    ends = {1: (2.02, "learned"), 2: (2.0, "learned"), 3: (2.9, above)}
    trials = [
        (
            configure(f"lr={lr}"),
            normlab.Run(make_run(tmp_path / str(lr), lr=lr, summary={"val_loss": loss, "outcome": outcome})),
        )
        for lr, (loss, outcome) in ends.items()
    ]
    assert list(best_rates(trials, back_off).values()) == [chosen]


def test_a_study_tunes_concludes_and_writes_itself_up(tmp_path):
    (tmp_path / "experiments").mkdir()
    settings = "".join(setting.replace("=", ": ") + "\n" for setting in QUICK)
    in_parts = STUDY.replace("[0, 7]", "[0, 7], part_rates: {b: [1e-8, 1e-2]}")
    parts = "parts: {a: {placement: pre}, b: {placement: post}}"
    (tmp_path / "experiments" / "mine.yaml").write_text(in_parts + settings + parts)
    refused = command("train", "experiment=mine", "seed=0,1", cwd=tmp_path)
    assert (refused.returncode, "seed=0 chooses this study's rates" in refused.stderr) == (2, True)
    done = command("train", "experiment=mine", "jobs=1", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    runs = normlab.load_runs(tmp_path / "results" / "runs")
    assert sorted((run.config["seed"], run.config["lr"]) for run in runs) == sorted(
        [(0, 1e-9), (0, 1e-8), (7, 1e-9), (7, 1e-8)] + [(0, 0.01), (7, 0.01), (1, 0.01), (2, 0.01)] * 2
    )

    folder = tmp_path / "results" / "mine"
    losses = [
        r.summary["val_loss"] for r in runs if r.config["placement"] == "post" and r.config["seed"] in (1, 2)
    ]
    [concluded] = json.loads((folder / "conclusion.json").read_text())["claims"]
    assert f"{sum(losses) / 2:.3f} ± " in concluded["key"]
    assert "at least 3 seeds" in concluded["needs"]
    assert "the highest one tried for placement=post" in concluded["needs"]
    assert runs[0].summary["data_hash"] in (folder / "README.md").read_text()
    assert concluded["verdict"] in (tmp_path / "results" / "README.md").read_text()
    assert (folder / "loss.png").stat().st_size > 1000

    by_seed = {
        (r.config["placement"], r.config["seed"]): r.summary["val_loss"]
        for r in runs
        if r.config["lr"] == 0.01
    }
    gaps = [by_seed["post", seed] - by_seed["pre", seed] for seed in (1, 2)]
    # Student's t with one degree of freedom is 12.706, and the standard error of two values is half their distance.
    paired = f"{sum(gaps) / 2:+.3f} ± {12.7062 * abs(gaps[0] - gaps[1]) / 2:.3f}"
    rows = [row for row in (folder / "README.md").read_text().splitlines() if re.match(r"\| P\w+-LN \|", row)]
    assert [paired in row for row in rows] == [sum(gaps) < 0, sum(gaps) > 0]
    assert all("| 0.01 (the highest rate tried) |" in row for row in rows)
