import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from histories import FLOOR, curve, level, starved, write_run
from normlab.comparisons import compare
from normlab.config.judge import Thresholds
from normlab.judge import collapsed, explain, has_blown_up, is_dead, judge, name_layers
from normlab.judge.early_call import early_call
from normlab.judge.record import Record
from normlab.judge.symptoms import onset
from normlab.runs.columns import LAYERS, METRICS


def findings(path, loss=None, **record):
    run = write_run(path, curve(2.5) if loss is None else loss, **record)
    return {finding.kind: finding for finding in judge(run).findings}


def changed(values, since, layers, to):
    values[since - 1 :, layers] = to
    return values


def test_healthy_run_has_no_findings(tmp_path):
    layers = {"grad_norm": level(), "stream_rms": level(2), "token_similarity": level(0.5)}
    layers |= {"attn_entropy": level(0.7), "attn_max_logit": level(9), "angular_distance": level(0.1)}
    metrics = {"grad_norm": level(1)[:, 0], "log_z": level(6)[:, 0]}
    assert findings(tmp_path, layers=layers, metrics=metrics) == {}


def test_vanishing_gives_step_layers_and_the_ratio(tmp_path):
    norms = np.full((300, 6), 0.1)
    norms[19:, 0], norms[49:, 1] = 2e-8, 1e-6
    found = findings(tmp_path, curve(FLOOR), layers={"grad_norm": norms})["vanishing"]
    assert (found.step, found.layers) == (20, [0, 1])
    assert "5.0e+06 times" in found.evidence
    assert "starts in layer 0 and later reaches layers 0-1" in found.evidence


def test_vanishing_that_passes_says_so(tmp_path):
    norms = starved(20)
    norms[80:] = 0.1
    assert "gone after step 80" in findings(tmp_path, layers={"grad_norm": norms})["vanishing"].evidence


@pytest.mark.parametrize(
    "layers",
    [
        {"grad_norm": level(1e-5)},
        {"grad_norm": level(), "attn_grad_norm": level(0), "ffn_grad_norm": level(1e-9)},
        {"grad_norm": level() * np.logspace(0, -4, 6)},
        {"grad_norm": np.vstack([starved(1, steps=2), level(steps=298)])},
    ],
    ids=["uniformly small", "gated branches", "larger at the input", "for two steps"],
)
def test_small_by_design_is_not_vanishing(tmp_path, layers):
    assert findings(tmp_path, layers=layers, metrics={"outer_grad_norm": np.ones(300)}) == {}


def test_gradient_lost_above_all_layers_is_vanishing(tmp_path):
    found = findings(tmp_path, layers={"grad_norm": level(1e-12)}, metrics={"outer_grad_norm": np.ones(300)})
    assert found["vanishing"].layers == list(range(6))
    assert "against 1 outside the blocks" in found["vanishing"].evidence


@pytest.mark.parametrize(
    ("kind", "column", "healthy", "sick"),
    [
        ("exploding", "stream_rms", 1, 1e5),
        ("exploding", "grad_norm", 1e-3, 5),
        ("token_collapse", "token_similarity", 0.5, 0.999),
        ("attention_collapse", "attn_entropy", 0.7, 0.001),
        ("logit_growth", "attn_max_logit", 8, 2e4),
        ("idle_layers", "angular_distance", 0.1, 1e-4),
    ],
)
@pytest.mark.parametrize("every", [1, 20])
def test_each_kind_names_its_step_and_layers(tmp_path, kind, column, healthy, sick, every):
    layers = {column: changed(level(healthy), 100, [4, 5], sick)}
    found = findings(tmp_path, layers=layers, every={column: every})[kind]
    assert (found.step, found.layers) == (100, [4, 5])


@pytest.mark.parametrize(
    ("costs", "errors", "idle"),
    [
        ([0.1, 0.1, 0], [1e-4] * 3, [5]),
        ([0, 0.001, 0.001], [1e-4, 6e-4, 4e-4], [3, 5]),
        ([0, -0.001, 0], [0.004] * 3, None),
        ([0, 0, 0], [np.nan] * 3, None),
        ([0, 0, 0], None, None),
        ([np.nan, 0.1, np.nan], [np.nan, 1e-4, np.nan], [5]),
        ([np.nan, 0, np.nan], [np.nan, 1e-4, np.nan], [3, 4, 5]),
        ([np.nan, np.nan, 0], None, None),
    ],
)
def test_a_layer_is_idle_only_if_dropping_it_is_cheap_beyond_the_noise(tmp_path, costs, errors, idle):
    layers = {"angular_distance": changed(level(), 1, [3, 4, 5], [3e-4, 2e-4, 1e-4])}
    layers["drop_loss_delta"] = changed(level(), 1, [3, 4, 5], costs)
    if errors:
        layers["drop_loss_error"] = changed(level(errors[0]), 1, [3, 4, 5], errors)
    assert getattr(findings(tmp_path, layers=layers).get("idle_layers"), "layers", None) == idle


def test_small_steps_are_not_idle_beside_a_busy_first_layer(tmp_path):
    angles = changed(level(0.003, depth=48), 1, [0], 0.04)
    assert findings(tmp_path, layers={"angular_distance": angles}) == {}


def test_drifting_output_logits(tmp_path):
    log_z = np.r_[np.full(200, 6.0), np.full(100, -40.0)]
    assert findings(tmp_path, metrics={"log_z": log_z})["logit_growth"].step == 201


@pytest.mark.parametrize("step", [12, 10_031, 73_210, 100_000])
def test_one_step_spike_in_a_long_run(tmp_path, step):
    loss = curve(2.5, 100_000, start=FLOOR)
    loss[step - 1] += 2
    run = write_run(tmp_path, loss, val_loss=2.5)
    assert [(finding.kind, finding.step) for finding in judge(run).findings] == [("spike", step)]
    assert run.summary["outcome"] == "learned"
    assert not has_blown_up(run)


def test_gradient_spike_names_the_layer(tmp_path):
    norms = level()
    norms[149, 2] = 9
    metrics = {"grad_norm": np.linalg.norm(norms, axis=1)}
    found = findings(tmp_path, layers={"grad_norm": norms}, metrics=metrics)["spike"]
    assert (found.step, found.layers) == (150, [2])


def test_fp16_overflow_skip_is_no_failure(tmp_path):
    norms, skipped = level(), np.zeros(300)
    for step in (0, 1, 2, 3, 4, 5, 150, 299):
        norms[step], skipped[step] = np.inf, 1
    metrics = {"grad_norm": norms[:, 0], "skipped": skipped}
    run = write_run(tmp_path, curve(2.5), layers={"grad_norm": norms}, metrics=metrics)
    assert (judge(run).outcome, judge(run).findings) == ("learned", [])
    assert not has_blown_up(run) and not is_dead(run) and not is_dead(run, upto=3)


def test_forward_pass_that_overflows_for_good_diverges_although_skipped(tmp_path):
    loss = np.r_[curve(3, 50), np.full(20, np.nan)]
    run = write_run(tmp_path, loss, metrics={"skipped": np.isnan(loss) * 1.0})
    assert (judge(run).outcome, judge(run).findings[0].step) == ("diverged", 51)


def test_thresholds_come_from_the_run_unless_given(tmp_path):
    config = {"steps": 300, "judge.vanishing": 1e9, "judge.from_a_later_release": 1}
    run = write_run(tmp_path, curve(FLOOR), config=config, layers={"grad_norm": starved(20)})
    assert judge(run).findings == []
    assert [finding.kind for finding in judge(run, Thresholds()).findings] == ["vanishing"]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(arrays(bool, st.tuples(st.integers(1, 14), st.integers(1, 3))), st.integers(1, 5))
def test_onset_equals_a_plain_search(state, patience):
    starts = [
        (row, layer)
        for row in range(len(state) - patience + 1)
        for layer in range(state.shape[1])
        if state[row : row + patience, layer].all()
    ]
    found = onset(np.arange(1, len(state) + 1), state, patience)
    expected = (starts[0][0], sorted({layer for _, layer in starts})) if starts else None
    assert (found and (found.row, found.layers)) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_any_record_can_be_judged_and_explained(tmp_path, seed):
    random = np.random.default_rng(seed)
    steps, depth = random.choice([1, 2, 7, 60, 200]), random.choice([1, 2, 5])

    def junk(*shape):
        odd = random.choice([np.nan, np.inf, 0, -1, 1e30, 1e-30], shape)
        return np.where(random.random(shape) < random.choice([0, 0.1, 1]), odd, random.random(shape))

    run = write_run(
        tmp_path,
        junk(steps),
        config=[{}, {"lr": None, "steps": "many", "warmup": [1]}, {"steps": 200, "lr": 1.0}][seed % 3],
        metrics={name: junk(steps) for name in list(METRICS)[1:8] if random.random() < 0.6},
        layers={name: junk(steps, depth) for name in LAYERS if random.random() < 0.6},
        every={"grad_norm": random.choice([1, 7])},
        floor_loss=[None, 0.9][seed % 2],
        status=random.choice(["finished", "stopped", "interrupted", "crashed"]),
        overrides=[None, []][seed // 2 % 2],
    )
    verdict = judge(run)
    json.dumps(verdict.as_summary(), allow_nan=False)
    assert all(
        1 <= found.step <= steps and set(found.layers) <= set(range(depth)) for found in verdict.findings
    )
    assert explain(run).text().split("\n")[1].startswith(verdict.outcome.capitalize())
    assert (call := early_call(Record(run))) is None or call.text
    assert {type(rule(run)) for rule in (is_dead, has_blown_up, collapsed)} == {bool}
    assert sum(compare([run]).groups[0].counts.values()) == 1


def test_layers_in_words():
    assert name_layers([3]) == "layer 3"
    assert name_layers([10, 9, 0, 1, 2, 5]) == "layers 0-2, 5, 9-10"
    assert name_layers(range(0, 100, 2)) == "50 layers between 0 and 98"
