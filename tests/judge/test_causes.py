"""Each reading of the record, on made-up histories of real configurations."""

import re
import shlex

import numpy as np
import pytest

from histories import FLOOR, curve, level, starved, write_run
from normlab.config import search_path
from normlab.judge import explain
from normlab.judge.movement import movement
from normlab.judge.record import Record
from support import configure

# What a healthy run of 300 steps moves its weights by in a step.
USUAL = 0.35 / 300**0.5


def told(path, *overrides, loss=None, metrics=None, val_loss="last", **layers):
    config = configure("recipe=classic", *overrides)
    layers = {"grad_norm": level(), "update_ratio": level(USUAL), "weight_norm": level(20)} | layers
    summary = {"overrides": config.overrides, "source": "train", "val_loss": val_loss}
    loss = curve(FLOOR + 0.3) if loss is None else loss
    return explain(write_run(path, loss, config=config.flat(), layers=layers, metrics=metrics, **summary))


def from_step(step, value, before):
    return np.where(np.arange(1, 301)[:, None] >= step, value, level(before))


SMALL, LARGE = {"update_ratio": level(USUAL / 50)}, {"update_ratio": level(USUAL * 15)}
SHRINKING = {"weight_norm": level(20) * np.geomspace(1, 0.01, 300)[:, None]}
SHARP = {"attn_entropy": from_step(60, 0.01, 0.8)}
# As under recipe=classic at its default rate: just under the floor, and moving a fifth of the usual.
SLOW = {"loss": curve(FLOOR - 0.15), "update_ratio": level(USUAL / 5)}
LOUD = {"stream_rms": np.ones((300, 6)), "ffn_branch_ratio": level(0.55)}
DILUTED = SLOW | LOUD | {"token_similarity": np.full((300, 6), 0.99)}


@pytest.mark.parametrize(
    ("settings", "record", "kind", "first"),
    [
        ("lr=2e-5", SMALL, "small_updates", "lr=0.001"),
        ("optimizer=sgd lr=2e-3", SMALL, "small_updates", "lr=0.1"),
        ("recipe=modern lr=4e-4", SMALL, "small_updates", "lr=0.02"),
        ("recipe=stable lr=2e-4", SMALL, "small_updates", "lr=0.01"),
        ("recipe=stable width=1024 lr=5e-5", SMALL, "small_updates", "lr=0.003"),
        ("recipe=stable lr=0.15", LARGE, "large_updates", "lr=0.01"),
        ("recipe=stable width=1024 lr=0.05", LARGE, "large_updates", "lr=0.003"),
        ("recipe=stable depth=48 block_lr_scale=0.02", SMALL, "small_updates", "block_lr_scale=1"),
        (
            "recipe=stable init=normal init_std=1",
            {"attn_entropy": level(1e-3)},
            "large_init",
            "init_std=0.069",
        ),
        ("placement=post", DILUTED, "diluted_input", "init=depth_scaled"),
        ("placement=mixln", DILUTED, "diluted_input", "init=depth_scaled"),
        ("recipe=modern placement=post", DILUTED, "diluted_input", "init=normal init_std=0.02"),
        ("placement=post lr=2e-5", DILUTED | SMALL, "small_updates", "init=depth_scaled lr=0.0005"),
        ("adam_eps=0.1", SMALL | {"grad_rms_over_eps": level(0.01)}, "small_updates", "adam_eps=1e-08"),
        ("lr=1e-3", SMALL | {"grad_rms_over_eps": level(0.01)}, "small_updates", "adam_eps=1e-12"),
        ("optimizer=sgd clip=1e-3", SMALL, "small_updates", "clip=1"),
        ("block_lr_scale=0.02", SMALL, "small_updates", "block_lr_scale=1"),
        ("lr=0.03", LARGE, "large_updates", "lr=0.002"),
        ("optimizer=lion lr=0.01 warmup=0", LARGE, "large_updates", "lr=0.0007 warmup=0.1"),
        ("block_lr_scale=30", LARGE, "large_updates", "block_lr_scale=1"),
        ("lr=2e-3 clip=0", {"loss": curve(90)}, "instability", "lr=0.0007 clip=1"),
        ("weight_decay=30", SHRINKING, "shrinking_weights", "weight_decay=0.01"),
        ("optimizer=sgd", SHRINKING, "shrinking_weights", "weight_decay=0.0001"),
        ("weight_decay=30 dropout=0.9", SHRINKING, "shrinking_weights", "weight_decay=0.01 dropout=0"),
        ("lr=2e-3", SHARP, "saturated_attention", "attention.qk_norm=true"),
        ("placement=ngpt lr=3e-3", SHARP, "saturated_attention", "lr=0.001"),
        ("placement=hybridnorm lr=3e-3", SHARP, "saturated_attention", "lr=0.001"),
        ("qk_clip=100 lr=3e-3", SHARP, "saturated_attention", "lr=0.001"),
        ("init=normal init_std=1", {"attn_entropy": level(1e-3)}, "large_init", "init_std=0.02"),
        ("shortcut=none", {"grad_norm": starved(20)}, "lost_signal", "shortcut=identity"),
        ("lr=2e-3", {"loss": curve(1.0), "val_loss": FLOOR}, "overfitting", "dropout=0.2"),
        ("z_loss=3", {}, "extreme_setting", "z_loss=0"),
        ("placement=ngpt placement.alpha=50", {}, "extreme_setting", "placement.alpha=0.05"),
    ],
)
def test_cause_and_first_suggestion(tmp_path, settings, record, kind, first):
    explanation = told(tmp_path, *settings.split(), **record)
    assert (explanation.cause.kind, explanation.suggestions[0].title) == (kind, first)
    assert explanation.cause.clause in re.split(r"\. [A-Z]", explanation.headline)[0]
    for suggestion in explanation.suggestions:
        configure(*shlex.split(suggestion.command)[2:])


@pytest.mark.parametrize("record", [SLOW, SLOW | LOUD])
def test_a_slow_run_at_an_ordinary_rate_is_not_told_to_raise_it_far(tmp_path, record):
    explanation = told(tmp_path, **record)
    assert explanation.cause is None
    assert [one.title for one in explanation.suggestions] == ["recipe=stable", "steps=900", "lr=0.002"]


def test_deep_post_ln_under_the_default_recipe_hears_how_its_input_is_lost(tmp_path):
    record = LOUD | {"ffn_branch_ratio": from_step(50, 0.85, 0.05), "token_similarity": from_step(20, 1, 0.3)}
    explanation = told(
        tmp_path, "recipe=stable", "placement=post", "depth=48", grad_norm=starved(26), **record
    )
    assert re.search(
        r"input is lost .* passes through norms.* at step 1, and 0.85 times by step 50", explanation.headline
    )
    assert explanation.suggestions[0].title == "block_lr_scale=0.2"


def test_first_sentence_has_the_outcome_the_cause_and_the_place(tmp_path):
    entropy = level(0.8)
    entropy[59:, 2] = 0.01
    assert told(tmp_path, attn_entropy=entropy).headline.startswith(
        "Stalled, because attention saturates on single keys, starting in layer 2 at step 60. "
    )


def test_without_the_layers_on_record_eps_is_not_said_to_swamp_the_gradients(tmp_path):
    config = configure("recipe=classic", "lr=1e-5", "adam_eps=1e-4").flat()
    explanation = explain(write_run(tmp_path, curve(FLOOR + 1), config=config, overrides=[], source="train"))
    assert explanation.cause.setting == "lr" and "swamps" not in explanation.headline


def test_where_the_record_shows_no_cause_it_says_so(tmp_path):
    explanation = told(tmp_path / "plain")
    assert explanation.cause is None
    assert explanation.headline.startswith("Stalled, and the record shows no cause.")
    assert "perhaps because dropout=0.9" in told(tmp_path / "odd", "dropout=0.9").headline


@pytest.mark.parametrize(("norms", "is_slow"), [(level(), True), (starved(20), False)])
def test_under_the_floor_but_within_the_margin_is_too_slow_unless_dead(tmp_path, norms, is_slow):
    headline = told(tmp_path, loss=curve(FLOOR - 0.06), grad_norm=norms).headline
    assert headline.startswith("Stalled, but not broken: the run is too slow for its budget") == is_slow


def test_a_run_that_learned_hears_only_of_an_extreme_setting_that_the_record_confirms(tmp_path):
    quiet = told(tmp_path / "quiet", "lr=0.03", "dropout=0.5", loss=curve(2.5), **LARGE)
    assert (quiet.cause, quiet.events, quiet.suggestions) == (None, [], [])
    held_back = told(tmp_path / "decay", "weight_decay=30", loss=curve(2.5), **SHRINKING)
    assert held_back.headline.startswith("Learned, although weight decay shrinks")


def test_movement_is_taken_at_the_peak_rate_and_against_the_initial_weights(tmp_path):
    rates, growth = np.minimum(np.arange(1, 301) / 200, 1), np.linspace(1, 9, 300)[:, None] * np.ones(6)
    layers = {"update_ratio": 0.05 * rates[:, None] / growth, "weight_norm": 7 * growth}
    run = write_run(
        tmp_path, curve(3), config={"steps": 300, "lr": 2}, metrics={"lr": 2 * rates}, layers=layers
    )
    assert movement(Record(run)).size == pytest.approx(0.05)


@pytest.mark.parametrize("seed", range(20))
def test_a_vanishing_gradient_quotes_a_ratio_past_its_threshold(tmp_path, seed):
    norms = level() * 10.0 ** np.random.default_rng(seed).permutation([-5, -1, 0, 0, -3, -2])
    norms[:, -1] = norms[:, -1].clip(1e-4)
    for event in told(tmp_path, grad_norm=norms).events:
        small, large, ratio = map(
            float, re.search(r"is (\S+) and .* is (\S+), (\S+) times", event.text).groups()
        )
        assert ratio >= 1000 and ratio == pytest.approx(large / small, rel=0.1)


@pytest.mark.parametrize(("clip", "loss_follows", "found"), [(1, False, 0), (1, True, 2), (0, False, 1)])
def test_a_gradient_spike_that_clipping_absorbs_is_no_finding(tmp_path, clip, loss_follows, found):
    loss, norms = curve(2.5), level(1)[:, 0]
    norms[149], loss[151] = 9, loss[151] + 2 * loss_follows
    events = told(tmp_path, f"clip={clip}", loss=loss, metrics={"grad_norm": norms}).events
    assert [event.kind for event in events] == ["spike"] * found


def test_batches_around_a_spike_are_numbered_as_in_a_run_that_skips_none(tmp_path):
    loss = curve(FLOOR - 1)
    loss[199:] = FLOOR + 0.8
    explanation = told(tmp_path, "skip_batches=[3,4]", loss=loss)
    assert explanation.cause.kind == "lasting_spike"
    assert "skip_batches=[3,4,197,198,199,200,201,202]" in [one.title for one in explanation.suggestions]


@pytest.mark.parametrize("optimizer", sorted(search_path.options("optimizer")))
def test_no_optimiser_is_told_that_its_default_rate_is_too_high(tmp_path, optimizer):
    assert told(tmp_path, f"optimizer={optimizer}", loss=curve(90)).cause.kind == "instability"
