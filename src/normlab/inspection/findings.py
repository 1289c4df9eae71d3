"""From an inspection's numbers to its findings and its verdict."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from normlab.judge.formatting import count, listed, name_layers
from normlab.runs.columns import FP16_LIMIT

Found = dict[str, Any]

# Sun et al. 2024, arXiv:2402.17762.
_MASSIVE_SIZE, _MASSIVE_RATIO = 100, 1000
_SINK_WEIGHT, _SINK_RATIO = 0.3, 2.5
_LEAST_HEADROOM = 4
_LEAST_COSINE = 0.9
_MANY_DEAD = 0.1
# With fewer tokens for each expert, chance alone leaves some idle.
_FAIR_LOAD = 4


def of(found: Found) -> list[Found]:
    """Problems come first. A remark is about something that healthy models show too."""
    rules = (_not_finite, _fp16_range, _half_gradients, _no_gradient, _experts, _dead_units, _massive, _sinks)
    return sorted(
        (one for rule in rules for one in rule(found)), key=lambda one: one["severity"] != "problem"
    )


def verdict(found: Found) -> str:
    kinds = list(dict.fromkeys(one["kind"] for one in found["findings"] if one["severity"] == "problem"))
    layers = found["layers"]

    def measured(column: str) -> bool:
        return any(layer.get(column) is not None for layer in layers)

    checks = {
        "weights and activations for values that are not finite": True,
        "fp16's range": found["fp32"]["first_not_finite"] is None,
        "the fp32 gradient": measured("grad_norm"),
        "a pass in fp16": "grad_norm" in found["fp16"],
        "a pass in bf16": "grad_norm" in found["bf16"],
        "attention": measured("attn_entropy"),
        "dead units": measured("units_dead"),
    }
    if any(map(_has_enough_tokens, layers)):
        checks["idle experts"] = True
    elif found["has_experts"]:
        checks["idle experts"] = False
    done, skipped = ([name for name in checks if checks[name] is wanted] for wanted in (True, False))
    return " ".join(
        [
            f"Found {listed(kinds)}." if kinds else "These checks found no problem on this input.",
            f"Checked: {listed(done)}.",
            *([f"Not checked: {listed(skipped)}."] if skipped else []),
            "Other inputs, and training, may give larger values.",
        ]
    )


def _finding(kind: str, module: str, text: str, problem: bool = True, **more: Any) -> Found:
    return {
        "kind": kind,
        "module": module,
        "severity": "problem" if problem else "remark",
        "text": text,
        **more,
    }


def _at(place: Found) -> str:
    return f"the {place['side']} of {place['module']}"


def _where(layers: Sequence[Found]) -> str:
    stacks = dict.fromkeys(layer["stack"] for layer in layers)
    return listed(
        [
            name_layers(layer["layer"] for layer in layers if layer["stack"] == stack)
            + f" of {stack}" * bool(stack)
            for stack in stacks
        ]
    )


def _names(layers: Sequence[Found]) -> list[str]:
    return [layer["name"] for layer in layers]


def _not_finite(found: Found) -> Iterator[Found]:
    if broken := found["weights_not_finite"]:
        first, others = next(iter(broken)), len(broken) - 1
        text = f"{first} holds NaN or infinity in {count(broken[first], 'place')}"
        text += f", and so {'does' if others == 1 else 'do'} {count(others, 'more tensor')}" * bool(others)
        module = first.rpartition(".")[0] or found["class"]
        yield _finding("non_finite_weights", module, f"{text}. Go back to an earlier checkpoint.")
    exact = found["fp32"]
    if place := exact["first_not_finite"]:
        yield _finding("non_finite", place["module"], f"Even in fp32, {_at(place)} is not finite.")
    elif exact.get("loss_is_finite") is False:
        text = "The loss is not finite in fp32, though every module's output is. Check that the batch has targets."
        yield _finding("non_finite_loss", found["class"], text)
    elif not math.isfinite(exact.get("grad_norm", 0)):
        module = exact["grad_not_finite_from"] or found["class"]
        text = f"The loss is finite in fp32, but its gradient is not. Going backward, that first shows in {module}."
        yield _finding("non_finite_gradient", module, text)


def _fp16_range(found: Found) -> Iterator[Found]:
    half, largest = found["fp16"], found["fp32"]["largest"]
    failed = half.get("first_not_finite")
    if past := half["first_past_limit"]:
        text = (
            f"In fp32, {_at(past)} first passes fp16's limit of {FP16_LIMIT:,.0f}, with {past['value']:,.0f}."
        )
        if largest != past:
            text += f" The largest is {largest['value']:,.0f}, at {_at(largest)}."
        if failed:
            text += f" Under fp16 autocast, {_at(failed)} is the first that is not finite."
        elif half.get("loss_is_finite"):
            text += " Autocast, which keeps some values in fp32, stayed finite on the scored input."
        yield _finding("fp16_overflow", past["module"], f"{text} {_instead_of_fp16(found)}")
    elif half.get("loss_is_finite") is False:
        text = f"Under fp16 autocast, {_at(failed) if failed else 'the loss'} is not finite, though it is in fp32."
        module = failed["module"] if failed else found["class"]
        yield _finding("fp16_overflow", module, f"{text} {_instead_of_fp16(found)}")
    elif half["headroom"] is not None and half["headroom"] < _LEAST_HEADROOM:
        text = (
            f"In fp32, {_at(largest)} reaches {largest['value']:,.0f}, so values {half['headroom']:.2f} times as "
            f"large would overflow fp16. {_instead_of_fp16(found)}"
        )
        yield _finding("fp16_headroom", largest["module"], text)


def _instead_of_fp16(found: Found) -> str:
    """bf16 is advised only where it was seen to work."""
    return "Use bf16 or fp32." if found["bf16"].get("grad_cosine", 0) >= _LEAST_COSINE else "Use fp32."


def _half_gradients(found: Found) -> Iterator[Found]:
    for precision in ("fp16", "bf16"):
        half, column = found[precision], f"grad_cosine_{precision}"
        if precision == "bf16" and half.get("loss_is_finite") is False:
            place = half["first_not_finite"]
            text = f"Under bf16 autocast, {_at(place) if place else 'the loss'} is not finite, though it is in fp32."
            yield _finding("bf16_not_finite", place["module"] if place else found["class"], text)
        elif half.get("loss_is_finite") and not math.isfinite(half["grad_norm"]):
            text = f"Under {precision} autocast the gradient is not finite, at a loss scale of {half['loss_scale']:g}."
            yield _finding(f"{precision}_gradient", half["grad_not_finite_from"] or found["class"], text)
        elif apart := [layer for layer in found["layers"] if layer.get(column, 1) < _LEAST_COSINE]:
            worst = min(apart, key=lambda layer: layer[column])
            text = (
                f"Under {precision} autocast, the gradient of {_where(apart)} has a cosine below {_LEAST_COSINE} "
                f"with fp32's, down to {worst[column]:.2f} in {worst['name']}."
            )
            yield _finding(f"{precision}_gradient", worst["name"], text, layers=_names(apart))


def _no_gradient(found: Found) -> Iterator[Found]:
    if cut := [layer for layer in found["layers"] if layer.get("grad_norm") == 0]:
        text = f"The gradient of {_where(cut)} is exactly zero."
        yield _finding("no_gradient", cut[0]["name"], text, layers=_names(cut))


def _has_enough_tokens(layer: Found) -> bool:
    return "expert_loads" in layer and sum(layer["expert_loads"]) >= _FAIR_LOAD * len(layer["expert_loads"])


def _experts(found: Found) -> Iterator[Found]:
    for layer in filter(_has_enough_tokens, found["layers"]):
        loads, chosen = layer["expert_loads"], layer["experts_chosen"]
        if len(loads) < 2 * chosen and not layer["experts_idle"]:
            continue
        # One text may well leave a few specialists idle, so a collapse needs nearly all tokens on the same k.
        collapsed = sum(sorted(loads)[-chosen:]) >= 0.9 * sum(loads)
        if collapsed or layer["experts_idle"]:
            text = (
                f"In {layer['name']}, {layer['experts_idle']} of {len(loads)} experts got no token, and the busiest "
                f"has {layer['expert_load_max']:.1f} times the mean load. Loads: {', '.join(map(str, loads))}."
            )
            yield _finding("router_collapse" if collapsed else "idle_experts", layer["name"], text, collapsed)


def _dead_units(found: Found) -> Iterator[Found]:
    if dead := [layer for layer in found["layers"] if layer.get("units_dead")]:
        worst = max(dead, key=lambda layer: layer["units_dead"] / layer["units"])
        text = (
            f"In {_where(dead)}, some of the FFN's units never fired and were far from firing: "
            f"{worst['units_dead']:,} of {worst['units']:,} in {worst['name']}."
        )
        is_many = worst["units_dead"] >= _MANY_DEAD * worst["units"]
        yield _finding("dead_units", worst["name"], text, is_many, layers=_names(dead))


def _token(layer: Found, prefix: str) -> str:
    text = layer.get(f"{prefix}_token")
    return f"position {layer[f'{prefix}_position']}" + ("" if text is None else f" ({text!r})")


def _massive(found: Found) -> Iterator[Found]:
    massive = [
        layer
        for layer in found["layers"]
        if "stream_max_feature" in layer
        and max(_MASSIVE_SIZE, _MASSIVE_RATIO * layer["stream_median_abs"])
        < layer["stream_max_abs"]
        < math.inf
    ]
    if massive:
        top = max(massive, key=lambda layer: layer["stream_max_abs"])
        text = (
            f"In {_where(massive)}, an entry of the stream is over {_MASSIVE_RATIO:,} times the median. The largest "
            f"is {top['stream_max_abs']:,.0f}, in feature {top['stream_max_feature']} at {_token(top, 'stream_max')} "
            f"of {top['name']}. That is usual in trained models, and matters for quantisation."
        )
        yield _finding("massive_activation", massive[0]["name"], text, False, layers=_names(massive))


def _sinks(found: Found) -> Iterator[Found]:
    for kind, words in (("attn", "self-attention"), ("cross_attn", "cross-attention")):
        weight = f"{kind}_sink_weight"
        sinks = [
            layer
            for layer in found["layers"]
            if weight in layer
            and layer[weight] >= max(_SINK_WEIGHT, _SINK_RATIO * layer[f"{kind}_sink_uniform"])
        ]
        if sinks:
            top = max(sinks, key=lambda layer: layer[weight])
            text = (
                f"In {_where(sinks)}, one token takes over {_SINK_WEIGHT:.0%} of the {words}: up to {top[weight]:.0%}, "
                f"at {_token(top, f'{kind}_sink')} in {top['name']}. That is usual in trained models."
            )
            yield _finding("attention_sink", top["name"], text, False, layers=_names(sinks))
