import shlex

import numpy as np
import pytest

from histories import FLOOR, curve, level, starved, write_run
from normlab.config import rules, search_path
from normlab.judge import explain
from support import configure


def failed(path, *overrides, loss=None, **layers):
    """A failure on record for a real configuration."""
    config = configure("recipe=classic", *overrides)
    loss = curve(FLOOR) if loss is None else loss
    return write_run(
        path, loss, config=config.flat(), layers=layers, overrides=config.overrides, source="train"
    )


def rerun(suggestion):
    program, command, *overrides = shlex.split(suggestion.command)
    assert (program, command) == ("normlab", "train")
    return configure(*overrides)


def post_like():
    return {"grad_norm": starved(20), "stream_rms": np.ones((300, 6)), "ffn_branch_ratio": level(0.6)}


def test_first_activation_is_told_from_the_nan_that_backward_spreads(tmp_path):
    sizes, norms = level(steps=7), level(steps=7)
    sizes[-1, 3:], norms[-1] = np.inf, np.nan
    run = write_run(tmp_path, [*curve(3, 6), np.nan], layers={"stream_rms": sizes, "grad_norm": norms})
    origin, spread = explain(run).events
    assert (origin.step, origin.layers, spread.layers, spread.tied) == (7, [3], list(range(6)), False)
    assert "first activation" in origin.text and "backward pass spreads" in spread.text


def test_events_are_ordered_and_ties_admitted(tmp_path):
    similarity, entropy = level(0.5), level(0.5)
    similarity[29:, 5], entropy[169:, 2] = 1, 0
    layers = {"grad_norm": starved(40), "token_similarity": similarity, "attn_entropy": entropy}
    every = {"token_similarity": 25, "attn_entropy": 25}
    events = explain(write_run(tmp_path, curve(FLOOR), layers=layers, every=every)).events
    assert [event.title for event in events] == [
        "step 40, layers 0-2: vanishing",
        "steps 26-50, layer 5: token_collapse (possibly before the event above)",
        "steps 151-175, layer 2: attention_collapse",
    ]


def test_an_event_that_spreads_has_the_layers_of_its_first_step_in_its_title(tmp_path):
    norms = level()
    norms[39:, 0] *= 1e-8
    norms[99:, 1:4] *= 1e-8
    (event,) = explain(write_run(tmp_path, curve(FLOOR), layers={"grad_norm": norms})).events
    assert event.title == "step 40, layer 0 (later layers 0-3): vanishing"


def test_healthy_run_needs_nothing(tmp_path):
    explanation = explain(failed(tmp_path, loss=curve(2.5), grad_norm=level()))
    assert (explanation.events, explanation.suggestions) == ([], [])
    assert explanation.headline.startswith("Learned, with no sign of trouble.")


def test_fix_that_keeps_the_method_comes_first(tmp_path):
    first, *others = explain(
        failed(tmp_path, "placement=post", "depth=48", "seed=3", **post_like())
    ).suggestions
    config = rerun(first)
    assert (config.placement.name, config.depth, config.seed, config.init) == ("post", 48, 3, "normal")
    assert [one.overrides for one in others[-2:]] == [["placement=deep"], ["placement=pre"]]


@pytest.mark.parametrize(
    ("overrides", "loss", "layers", "wanted"),
    [
        (["lr=0.3"], curve(90), {}, ["lr=0.002"]),
        (["lr=0.3", "clip=0", "warmup=0"], curve(90), {}, ["lr=0.002", "warmup=0.1", "clip=1"]),
        (
            [],
            None,
            {"attn_max_logit": level(1e4) * np.linspace(0, 1, 300)[:, None]},
            ["attention.qk_norm=true"],
        ),
        (["norm=none"], None, {"attn_max_logit": level(1e4)}, ["init=depth_scaled"]),
        (["init=normal", "init_std=1"], None, {"attn_entropy": level(1e-3)}, ["init_std=0.02"]),
        (["shortcut=none"], None, post_like(), ["shortcut=identity"]),
        (["lr=1e-5"], np.linspace(5.6, 4, 300), {"grad_norm": level()}, ["lr=0.002"]),
        ([], curve(FLOOR - 0.15), {"grad_norm": level()}, ["recipe=stable"]),
        (["lr=2e-3"], curve(FLOOR - 0.15), {"grad_norm": level()}, ["steps=900"]),
        (["recipe=stable"], curve(FLOOR - 0.15), {"grad_norm": level()}, ["steps=900"]),
    ],
)
def test_first_suggestion_follows_the_evidence(tmp_path, overrides, loss, layers, wanted):
    assert explain(failed(tmp_path, *overrides, loss=loss, **layers)).suggestions[0].overrides == wanted


@pytest.mark.parametrize("recipe", ["classic", "stable"])
@pytest.mark.parametrize("placement", sorted(search_path.options("placement")))
def test_every_suggested_command_is_accepted(tmp_path, recipe, placement):
    layers = post_like() | {"attn_max_logit": level(1e4)}
    asked = [f"recipe={recipe}", f"placement={placement}", "depth=48", "clip=0", "lr=1"]
    run = failed(tmp_path, *asked, loss=curve(90), **layers)
    suggestions = explain(run).suggestions
    assert suggestions
    for suggestion in suggestions:
        assert rerun(suggestion).flat() != run.config


def test_command_keeps_awkward_paths_and_drops_the_old_methods_parameters(tmp_path):
    out = "out=my runs/西 $HOME;x"
    run = failed(tmp_path, "placement=keel", "placement.alpha=2", out, "fresh=true", **post_like())
    config = rerun(explain(run).suggestions[-1])
    assert (config.placement.name, config.out, config.fresh) == ("pre", out[4:], False)


@pytest.mark.parametrize(
    "more", ["seed=0", "data.path=text.txt", "data=wikitext2", "recipe=modern norm=batchnorm objective=mlm"]
)
def test_command_for_a_branch_starts_from_scratch_with_the_parents_settings(tmp_path, more):
    parent = failed(tmp_path / "parent", "placement=post", "depth=9", "lr=0.5", *more.split(), **post_like())
    config = parent.config | {"resume": str(tmp_path / "gone"), "resume_step": 100, "clip": 5}
    summary = {
        "source": "train",
        "overrides": [f"resume={tmp_path / 'gone'}", "resume_step=100", "clip=5"],
        "parent": {"run": "parent", "step": 100},
    }
    branch = write_run(tmp_path / "branch", curve(FLOOR), config=config, layers=post_like(), **summary)
    first = explain(branch).suggestions[0]
    assert rerun(first).flat() == parent.config | {"clip": 5} | first.changes


@pytest.mark.parametrize(
    ("asked", "then"),
    [
        ("placement=post", "recipe=classic"),
        ("placement=post width=256 seq_len=128 lr=2e-3", "recipe=classic"),
        ("placement=ngpt", "recipe=classic placement.logit_scale=1"),
        ("placement=olmo2", "recipe=classic init_std=0.02 embedding_std=0.02"),
        ("init=t_fixup", "recipe=classic norm=layernorm warmup=0.1"),
        ("recipe=modern placement=post seq_len=128", "rope_base=10 eval.tokens=16384"),
    ],
)
def test_command_for_a_run_of_an_earlier_release_repeats_the_defaults_of_that_time(tmp_path, asked, then):
    config = configure(*asked.split(), *then.split())
    summary = {"source": "train", "overrides": asked.split()}
    run = write_run(tmp_path, curve(FLOOR), config=config.flat(), layers=post_like(), **summary)
    keeping = [one for one in explain(run).suggestions if not one.changes.keys() & {"recipe", "placement"}]
    assert keeping
    for suggestion in keeping:
        again = rerun(suggestion)
        settings, wanted = again.flat(), run.config | suggestion.changes
        assert {key for key in wanted if settings[key] != wanted[key]} <= rules.inert_keys(again).keys()


def test_command_names_the_old_recipe_although_the_runs_own_method_is_not_at_hand(tmp_path):
    config = configure("recipe=classic", "lr=0.3").flat() | {"norm": "theirs"}
    run = write_run(tmp_path, curve(90), config=config, source="train", overrides=["norm=theirs", "lr=0.3"])
    assert explain(run).suggestions[0].command == "normlab train recipe=classic norm=theirs lr=0.002"


def test_default_recipe_is_offered_whole_and_only_to_a_run_that_chose_none_of_it(tmp_path):
    def offered(*overrides):
        run = failed(
            tmp_path / str(len(list(tmp_path.iterdir()))), "placement=post", *overrides, **post_like()
        )
        return [rerun(one).flat() for one in explain(run).suggestions if "recipe" in one.changes]

    assert offered("seed=3") == [configure("placement=post", "seed=3").flat()]
    assert offered("lr=2e-3") == offered("optimizer=lion") == offered("recipe=stable") == []


def test_users_own_loop_gets_advice_without_commands(tmp_path):
    run = write_run(tmp_path, curve(FLOOR), config={"depth": 6}, layers=post_like(), source="probe")
    suggestions = explain(run).suggestions
    assert "Move the norms into the branches" in [one.title for one in suggestions]
    assert not any(one.command or one.overrides for one in suggestions)


def test_crash_is_reported_as_plain_text(tmp_path):
    run = write_run(tmp_path, curve(3.3, 20), status="crashed", error="MemoryError: \x1b[2J")
    text = explain(run).text()
    assert "MemoryError" in text and "\x1b" not in text
    assert "probe.every=0" in text


def test_headline_names_the_layers_that_went_first(tmp_path):
    norms = level()
    norms[19:, 0], norms[49:, 1] = 1e-8, 1e-8
    explanation = explain(write_run(tmp_path, curve(FLOOR), layers={"grad_norm": norms}))
    assert explanation.headline.startswith(
        "Stalled, because the gradient does not reach the lower layers, starting in layer 0 at step 20."
    )
    assert explanation.events[0].layers == [0, 1]


def test_layers_that_were_not_recorded_are_not_called_sound(tmp_path):
    explanation = explain(failed(tmp_path, "recipe=stable", loss=curve(FLOOR - 0.22)))
    assert explanation.suggestions[0].title == "steps=900"
    assert "No layer" not in explanation.text(1000)


def test_a_stall_without_the_layers_on_record_is_first_told_to_record_them(tmp_path):
    run = failed(tmp_path, "recipe=stable", "placement=post", "depth=48", "probe.every=0")
    assert explain(run).suggestions[0].title == "Train it again with probe.every=1"


def test_run_that_still_goes_on_is_not_told_to_train_for_longer(tmp_path):
    loss = curve(3.3, 100)
    loss[79] = 5.5
    explanation = explain(write_run(tmp_path, loss, config={"steps": 300}, status="interrupted"))
    assert ([event.kind for event in explanation.events], explanation.suggestions) == (["spike"], [])


def test_rate_is_not_called_high_when_the_blocks_are_slowed_down(tmp_path):
    asked = ("placement=post", "depth=1000", "lr=2e-3", "block_lr_scale=0.01")
    assert "usual" not in explain(failed(tmp_path, *asked, **post_like())).suggestions[0].reason


def test_a_long_warm_up_is_not_shortened(tmp_path):
    first = explain(failed(tmp_path, "placement=post", "warmup=0.5", **post_like())).suggestions[0]
    assert rerun(first).warmup == 0.5


def merging(until, norms):
    """As in a deep Pre-LN stack, whose upper tokens merge while it learns the floor."""
    similarity = level(0.7)
    similarity[49:until, 4:] = 0.997
    loss = np.concatenate([curve(FLOOR, 120), np.linspace(FLOOR, FLOOR - 0.5, 180)])
    return {"loss": loss, "layers": {"token_similarity": similarity, "grad_norm": norms}}


@pytest.mark.parametrize(
    ("until", "norms", "harmless"), [(100, level(), True), (300, level(), False), (100, starved(1, 2), False)]
)
def test_a_token_collapse_that_did_no_harm_is_no_finding(tmp_path, until, norms, harmless):
    told = explain(write_run(tmp_path, **merging(until, norms)))
    assert told.outcome == "learned"
    assert [event.kind for event in told.events] == ([] if harmless else ["token_collapse"])


def test_gradient_of_zero_is_not_given_a_ratio(tmp_path):
    norms = level() * (np.arange(6) > 0)
    assert (
        "gradient is exactly 0."
        in explain(write_run(tmp_path, curve(FLOOR), layers={"grad_norm": norms})).headline
    )


@pytest.mark.parametrize(
    ("setting", "last_loss", "noted"),
    [
        ("seed=0", 9, True),
        ("seed=0", np.nan, False),
        ("attention.fused=false", 9, False),
        ("attention=realformer", 9, False),
    ],
)
def test_nan_in_the_backward_pass_may_be_the_fused_kernels(tmp_path, setting, last_loss, noted):
    metrics = {"grad_norm": [1, np.nan]}
    run = write_run(tmp_path, [5.6, last_loss], config=configure(setting).flat(), metrics=metrics)
    assert any("attention.fused=false" in note for note in explain(run).notes) == noted
