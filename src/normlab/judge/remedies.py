"""What to change for each cause. Changes that keep the user's method come first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from normlab.config.schema import NORMAL_INITS
from normlab.config.skips import batch_number
from normlab.judge.causes import NEAR_USUAL, Cause, Evidence
from normlab.judge.formatting import count, figure, listed, rounded
from normlab.judge.outcome import is_only_slow
from normlab.judge.overfitting import overfitting_advice

_SHORT_WARMUP, _WARMUP = 0.05, 0.1
_FAR = 2.5
_LARGEST_FACTOR = 1000
# Post-LN with large branches trains up to about this depth, at half the usual rate.
_SHALLOW = 6
_BLOCK_SHARE, _FULL_RATE_LAYERS = 0.2, 10
_HF_BALANCE = "model.output_router_logits"
_BATCHES_BEFORE_A_SPIKE = 5
_DEPTH_SCALED: dict[str, Any] = {"init": "depth_scaled"}
_BERTS_INIT: dict[str, Any] = {"init": "normal", "init_std": 0.02}
# The causes that another optimiser and init can remove.
_OF_THE_SET_UP = ("lost_signal", "diluted_input", "norm_updates", "small_updates")


@dataclass(frozen=True)
class Fix:
    advice: str
    """For a user's own loop, to which `changes` do not apply. Empty if the fix is for normlab's runs only."""
    reason: str
    changes: dict[str, Any] = field(default_factory=dict)


def remedies(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    """To be applied together, since each fault alone can ruin the run."""
    settings = seen.settings
    if cause.kind == "layer_fault":
        return
    if fix := _PLAIN_FIXES.get(cause.kind):
        yield fix
    yield from _REMEDIES.get(cause.kind, lambda seen, cause: ())(seen, cause)
    broken = seen.record.run.summary.get("non_finite_module")
    in_fp16 = broken["dtype"] == "float16" if broken else settings.config.get("precision") == "fp16"
    if seen.first("non_finite") and in_fp16:
        yield Fix(
            "Use bf16 instead of fp16", "fp16 overflows at 65504, and bf16 does not.", {"precision": "bf16"}
        )
    if suspects := settings.extreme or (settings.odd_parameters if cause.kind == "extreme_setting" else {}):
        yield _back_to_defaults(seen, suspects)


def alternatives(seen: Evidence, cause: Cause | None) -> Iterator[Fix]:
    """Each to be tried alone. Those that change the method come last."""
    config, kind = seen.settings.config, cause.kind if cause else None
    if kind == "broken_start":
        reason = "No update had been made, so neither the rate nor the optimiser is at fault."
        yield Fix("Check the first batch, its masks and the loaded weights", reason)
    if kind == "layer_fault" and (fault := seen.abrupt()):
        place = f"layer {fault.first[-1]}" if fault.layers else "the head and the loss"
        reason = (
            f"Look at the code that runs there, and at what was special {fault.when}. No setting mends this."
        )
        yield Fix(f"Inspect {place}", reason)
    yield from (Fix(advice, why) for advice, why in overfitting_advice(seen.found))
    if kind is None and seen.record.last >= seen.record.limits.min_steps:
        yield from _default_recipe(seen)
    if kind in (None, "extreme_setting"):
        yield from _speed_up(seen)
    if kind != "layer_fault" and seen.settings.odd_parameters:
        yield _back_to_defaults(seen, seen.settings.odd_parameters)
    blown = kind in ("large_updates", "instability", "large_init")
    if (blown or kind == "lost_signal") and any(_is_sharp(one.kind) and one.layers for one in seen.found):
        yield _QK_NORM
    if config.get("z_loss") == 0 and any(one.kind == "logit_growth" and not one.layers for one in seen.found):
        yield Fix("", "A z-loss holds the output logits in place.", {"z_loss": 1e-4})
    if kind in ("lost_signal", "saturated_attention", "lasting_spike"):
        yield _change_rate(seen, 1 / 3, "Smaller updates may get the run past the step at which it broke.")
    if not (seen.record.is_foreign and kind in (None, "collapse", *_PLAIN_FIXES)):
        yield from _skip_the_spike(seen)
    if blown and not seen.settings.defaults.norm.about.normalises:
        yield Fix(
            "", "This is another method: without a norm nothing bounds the stream.", {"norm": "layernorm"}
        )
    if kind in _OF_THE_SET_UP:
        yield from _default_recipe(seen)
    if kind in ("lost_signal", "diluted_input") and seen.renormalises():
        reason = "This is another method: DeepNorm keeps the norms on the stream, and weights the shortcut."
        yield Fix("", reason, {"placement": "deep"})
        reason = (
            "This is another method: with the norms inside the branches, the gradient has a free path down."
        )
        yield Fix("Move the norms into the branches", reason, {"placement": "pre"})


_QK_NORM = Fix(
    "Normalise queries and keys", "QK-norm bounds the attention logits.", {"attention.qk_norm": True}
)


_PLAIN_FIXES = {
    "no_targets": Fix(
        "Check the labels",
        "Truncation, or a mask on the prompt, can leave every label of a batch at the ignored value, such as -100.",
    ),
    "not_updated": Fix(
        "Give those parameters to the optimiser",
        "If they are meant to stay as they are, set requires_grad=False, which also saves their gradients.",
    ),
    "stopped_spike": Fix(
        "Look at the saved batch", "If it is an ordinary one, the weights may be near an instability."
    ),
    "rounded_updates": Fix(
        "Keep the weights in fp32",
        "Autocast computes in half precision all the same. An optimiser with Kahan summation or stochastic "
        "rounding would do too, and if yours has either, nothing is lost.",
    ),
}


def _default_recipe(seen: Evidence) -> Iterator[Fix]:
    if recipe := seen.settings.default_recipe:
        reason = "This keeps the method, and takes the default recipe's optimiser, init and rates, which learn faster."
        yield Fix("", reason, {"recipe": recipe})


def _is_sharp(kind: str) -> bool:
    return kind in ("logit_growth", "attention_collapse")


def _back_to_defaults(seen: Evidence, defaults: dict[str, Any]) -> Fix:
    named = listed([seen.settings.spelled(key) for key in defaults])
    return Fix("", f"This replaces {named} with the default.", defaults)


def _change_rate(seen: Evidence, factor: float, reason: str) -> Fix:
    if seen.record.is_foreign:
        return _search_rate(seen, upwards=factor > 1)
    factor = min(max(factor, 1 / _LARGEST_FACTOR), _LARGEST_FACTOR)
    verb = "Raise" if factor > 1 else "Lower"
    if not seen.settings.rate:
        return Fix(f"{verb} the rate about {rounded(max(factor, 1 / factor)):g} times", reason)
    rate = rounded(seen.settings.rate * factor)
    return Fix(f"{verb} the rate to about {rate:g}", reason, {"lr": rate})


def _search_rate(seen: Evidence, upwards: bool) -> Fix:
    """No usual rate is known for someone else's model, so the advice has a number only if its warm-up shows one."""
    steps, rates = seen.record.series("lr")
    harm = seen.first("token_collapse", "vanishing", "blow_up", "exploding", "spike", "non_finite", after=1)
    borne = rates[steps < harm.earliest] if harm and not upwards else rates[:0]
    if (
        len(borne) >= seen.record.limits.patience
        and 2 * borne[0] < borne[-1]
        and (rate := rounded(borne[-1] / 3))
    ):
        reason = f"The run showed no harm until its rate had risen to {figure(borne[-1])}. This is a third of that."
        return Fix(f"Lower the rate to about {rate:g}", reason, {"lr": rate})
    now = f"A rate of {seen.settings.rate:g}" if seen.settings.rate else "This rate"
    reason = (
        f"{now} looks too {'low' if upwards else 'high'}, but one run does not show the right one. Search "
        f"{'upwards' if upwards else 'downwards'}, by a factor of ten at first."
    )
    changes = {"lr": rounded(seen.settings.rate * (10 if upwards else 0.1))} if seen.settings.rate else {}
    return Fix(f"{'Raise' if upwards else 'Lower'} the rate", reason, changes)


def _warm_up(seen: Evidence) -> Iterator[Fix]:
    record, rates = seen.record, seen.record.series("lr")[1]
    if "warmup" in seen.settings.config:
        is_short = record.warmup < min(_SHORT_WARMUP * record.planned - 1, 1000)
    else:
        is_short = bool(len(rates) and rates[0] > rates.max() / 2)
    if is_short:
        yield Fix("Warm up", "The first updates came at nearly the full rate.", {"warmup": _WARMUP})


def _calm_down(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    settings, is_fragile = seen.settings, seen.dilutes_its_input()
    if is_fragile and settings.depth > _SHALLOW and not seen.record.is_foreign:
        yield from _protect_the_stream(seen, cause)
        return
    if cause.setting in (None, "lr"):
        # Adam's first step is about three times as large as its later ones.
        measured = seen.times_usual and seen.times_usual / (
            3 if seen.movement and seen.movement.until == 1 else 1
        )
        # Small initial weights inflate the measured size, and the usual rate knows nothing of this model.
        factors = [1 / times for times in (measured, settings.times_usual_rate) if times and times > 1.5]
        factor = max(factors, default=1 / 10 if cause.setting else 1 / 3) / (2 if is_fragile else 1)
        # A run that still beats the floor is near its best rate, and the whole cut would overshoot.
        factor = min(
            math.sqrt(factor) if is_only_slow(seen.record) else factor, 1 / 2 if cause.setting else 1 / 3
        )
        reason = "That brings the updates nearer to their usual size."
        yield _change_rate(seen, factor, reason if factors else "Smaller updates may keep the run stable.")
    yield from _warm_up(seen)
    if seen.first("exploding", "blow_up", "non_finite") and not settings.config.get("clip"):
        reason = "Clipping keeps one large gradient from throwing the weights far."
        yield Fix("Clip the gradients, if the loop does not", reason, {"clip": 1})


def _move_more(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    settings = seen.settings
    if cause.setting == "adam_eps" and "adam_eps" not in settings.extreme:
        eps = seen.record.setting("adam_eps")
        reason = (
            "Adam divides each update by the gradient's size plus eps, so eps must be far under that size."
        )
        yield Fix("Lower Adam's eps", reason, {"adam_eps": rounded(eps / 1e4)} if eps else {})
    if cause.setting == "block_lr_scale":
        reason = "The blocks need a rate near that of the embeddings and the head."
        yield Fix(
            "", reason, {"block_lr_scale": 1 if settings.has_depth_rule else rounded(settings.depth_share)}
        )
    if cause.setting == "lr":
        factors = [
            1 / times
            for times in (seen.times_usual, settings.times_usual_rate)
            if times and times < NEAR_USUAL
        ]
        share = 1 if settings.times_usual_rate else settings.depth_share
        if settings.are_known and seen.dilutes_its_input():
            # Such a stack breaks at a lower rate than others.
            share /= 2
            yield from _quieten_the_branches(seen, _smaller_init(seen))
        if seen.record.is_foreign:
            yield _search_rate(seen, upwards=True)
        elif factors:
            yield _change_rate(
                seen, share * min(factors), "That brings the updates to about their usual size."
            )
        else:
            yield Fix("Check that the optimiser holds the blocks' parameters", "They do not change at all.")


def _decay_less(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    decay = seen.record.setting("weight_decay")
    if cause.setting == "weight_decay" and "weight_decay" not in seen.settings.extreme:
        reason = "With a far smaller decay the weights keep their size."
        yield Fix("Lower the weight decay", reason, {"weight_decay": rounded(decay / 100)} if decay else {})


def _start_smaller(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    if not cause.setting:
        reason = "Smaller initial weights give a smaller stream and smaller attention logits."
        yield Fix("Start from smaller weights", reason, _smaller_init(seen))
    yield from _usual_rate(seen)


def _smaller_init(
    seen: Evidence, choices: Sequence[dict[str, Any]] = (_DEPTH_SCALED, _BERTS_INIT)
) -> dict[str, Any]:
    """The first choice that the run's methods accept, or a smaller std. Empty if there is neither."""
    settings = seen.settings
    init, std = settings.config.get("init", "xavier"), seen.record.setting("init_std")
    if init in NORMAL_INITS and std:
        return {"init_std": rounded(std / 3)}
    return next(filter(settings.accepts, choices), {}) if init == "xavier" and settings.are_known else {}


def _quieten_the_branches(seen: Evidence, smaller: dict[str, Any]) -> Iterator[Fix]:
    if smaller or not seen.settings.are_known:
        reason = "The branches start large and dilute the input at every layer; smaller initial weights preserve it."
        yield Fix("Start from smaller weights", reason, smaller)


def _usual_rate(seen: Evidence) -> Iterator[Fix]:
    if (times := seen.settings.times_usual_rate) and times > _FAR:
        yield _change_rate(seen, 1 / times, f"The rate is {figure(times)} times the usual one for this run.")


def _bound_attention(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    if seen.settings.config.get("attention.qk_norm") or not seen.settings.accepts(_QK_NORM.changes):
        yield _change_rate(seen, 1 / 3, "The attention logits grow with the rate.")
    else:
        yield _QK_NORM


def _slow_the_norms(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    """The rates of parametrization=stream_rates, as settings that go with any init and parametrisation."""
    settings, advice = seen.settings, "Give the norms a lower rate"
    reason = "The norms on the stream need a far lower rate than the matrices"
    if settings.has_depth_rule or not settings.shallow_rate:
        scale = rounded((seen.record.setting("norm_lr_scale") or 1) / 10)
        yield Fix(advice, f"{reason}.", {"norm_lr_scale": scale})
        return
    share = float(f"{settings.depth_share:.2g}")
    changes = {"lr": settings.shallow_rate * (1 if settings.is_orthogonal else _FAR), "block_lr_scale": share}
    changes["norm_lr_scale"] = rounded(min(1, 2 / settings.depth / share))
    reason += (
        ": theirs must fall as 1 / depth, and the matrices' only as 1 / sqrt(depth). Slowing the whole block "
        "leaves the matrices too slow. parametrization=stream_rates applies these rules at any depth."
    )
    yield Fix(advice, reason, changes)


def _protect_the_stream(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    """In a stack that rescales its stream at every layer, each branch dilutes what came before it."""
    settings, config = seen.settings, seen.settings.config
    if cause.setting == "shortcut":
        yield Fix(
            "", "An identity shortcut carries the input up and the gradient down.", {"shortcut": "identity"}
        )
    if cause.setting == "shortcut" or not seen.renormalises():
        yield from _usual_rate(seen)
        yield from _warm_up(seen)
        return
    # Under Adam, init=depth_scaled is not small enough to save a deep stack.
    smaller = _smaller_init(seen, [_BERTS_INIT]) if seen.dilutes_its_input() else {}
    if seen.dilutes_its_input():
        yield from _quieten_the_branches(seen, smaller)
    yield from _warm_up(seen)
    reason = (
        f"The updates of {settings.depth:g} layers add up, so the blocks need a lower rate than the head."
    )
    scale = rounded(min(_BLOCK_SHARE, _FULL_RATE_LAYERS / settings.depth) / settings.hurry)
    rate = settings.shallow_rate
    # A share that has failed already is no use again.
    scale = min(scale, rounded(settings.block_scale / 2))
    yield Fix("Give the blocks a lower rate", reason, {"lr": rate, "block_lr_scale": scale} if rate else {})
    if smaller.get("init", config.get("init")) == "normal":
        yield Fix("", "QK-norm lets attention learn from small, slow weights.", _QK_NORM.changes)


def _regularise(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    dropout = min((seen.record.setting("dropout") or 0) + 0.2, 0.5)
    reason = "Dropout slows memorising. More text would help more."
    yield Fix("Regularise, or add data", reason, {"dropout": round(dropout, 2)})


def _balance_the_router(seen: Evidence, cause: Cause) -> Iterator[Fix]:
    balance = seen.settings.config.get("ffn.balance")
    key = {"loss": "ffn.balance_weight", "bias": "ffn.bias_rate"}.get(str(balance))
    if key and (strength := seen.record.setting(key)):
        yield Fix("", "The balancing is too weak to spread the tokens.", {key: rounded(10 * strength)})
    elif seen.settings.config.get("model") == "hf" and not seen.settings.config.get(_HF_BALANCE):
        yield Fix("", "transformers adds its balance loss only with this.", {_HF_BALANCE: True})
    elif balance is None:
        reason = (
            "Add a load-balancing loss, or raise its weight. Most models of transformers add theirs only with "
            "output_router_logits=True. A pretrained router may also need few experts for a narrow kind of text."
        )
        yield Fix("Balance the experts' loads", reason)
    elif balance == "none":
        yield Fix("", "A balance loss spreads the tokens over the experts.", {"ffn.balance": "loss"})


def _skip_the_spike(seen: Evidence) -> Iterator[Fix]:
    spike, blown = seen.first("spike"), seen.first("exploding", "blow_up", "non_finite")
    if spike and spike.step > _BATCHES_BEFORE_A_SPIKE and not (blown and blown.step < spike.step):
        skipped = seen.settings.config.get("skip_batches")
        skipped = skipped if isinstance(skipped, list) and all(type(one) is int for one in skipped) else []
        steps = range(spike.step - _BATCHES_BEFORE_A_SPIKE, spike.step + 1)
        numbers = sorted([*skipped, *(batch_number(step, skipped) for step in steps)])
        reason = "If the spike does not come back without these batches, the data set it off."
        yield Fix(
            f"Leave out the batches of steps {steps[0]} to {steps[-1]}", reason, {"skip_batches": numbers}
        )


def _speed_up(seen: Evidence) -> Iterator[Fix]:
    record, times = seen.record, seen.times_usual
    if record.gap() is None:
        yield Fix("Pass floor_loss= to Probe", "Without a floor, learning cannot be told from stalling.")
        return
    if record.setting("probe.every") == 0 and seen.settings.are_known:
        yield Fix(
            "Train it again with probe.every=1", "Only the layers' record tells a broken run from a slow one."
        )
    steps = max(3 * record.planned, 2 * record.limits.min_steps)
    yield Fix(
        "Train for longer", f"{count(record.last, 'step')} may be too few for this model.", {"steps": steps}
    )
    if seen.movement and times and not seen.settings.depth_share * 0.7 < times < 2:
        yield _change_rate(seen, 2 if times < 1 else 1 / 2, seen.movement.evidence)
    if seen.settings.config.get("positions", "rope") != "rope":
        yield Fix(
            "", "With absolute positions a small model stays at the floor for long.", {"positions": "rope"}
        )


_REMEDIES = {
    "large_init": _start_smaller,
    "large_updates": _calm_down,
    "instability": _calm_down,
    "shrinking_weights": _decay_less,
    "norm_updates": _slow_the_norms,
    "lost_signal": _protect_the_stream,
    "diluted_input": lambda seen, cause: _quieten_the_branches(seen, _smaller_init(seen)),
    "saturated_attention": _bound_attention,
    "small_updates": _move_more,
    "overfitting": _regularise,
    "collapse": _calm_down,
    "rise": _calm_down,
    "router_collapse": _balance_the_router,
}
