"""Why a run failed: a few readings of its record, each of which holds for any optimiser and method."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from normlab.judge.formatting import figure, listed
from normlab.judge.movement import movement
from normlab.judge.outcome import is_only_slow, starvation
from normlab.judge.record import Record
from normlab.judge.rules_state import STARVED
from normlab.judge.settings import SettingsReview
from normlab.judge.symptoms import Symptom, onset

_BLOWN = ("exploding", "blow_up", "logit_growth", "non_finite")
_SHARP = ("attention_collapse", "logit_growth")
_DESPITE_LEARNING = ("router_collapse", "overfitting")
_LOST = ("vanishing", "token_collapse")
# Factors on the usual movement and the usual rate.
_TOO_LITTLE, _TOO_MUCH, _FAR_TOO_MUCH, _HIGH_RATE = 0.25, 2.5, 20.0, 1.5
_SHRUNK = 1 / 3
_STAYS_LEVEL = 4
# In a stack that renormalises its stream, a branch this many times its shortcut leaves little of the input.
_OVERWRITES = 4.0
# One that starts at this size dilutes the input within a few layers.
_LOUD_BRANCH = 0.2
# Tokens this alike carry little of their input.
_ALIKE = 0.97
# A rate of at least this share of the usual one is not low.
NEAR_USUAL = 0.5
# Nats between the validation and the training loss, each against its own floor.
_MEMORISED = 0.3


@dataclass(frozen=True)
class Cause:
    kind: str
    """The name of the reading that found it, such as small_updates."""
    clause: str
    """What is wrong and where, worded to follow "because"."""
    evidence: str = ""
    """Its numbers, unless an event has them."""
    setting: str | None = None
    """The setting that accounts for it, if one does."""
    since: int = 1
    """The first step at which it may have set in."""


class Evidence:
    """What the readings and the remedies look at."""

    def __init__(self, record: Record, found: list[Symptom]) -> None:
        self.record, self.found, self.settings = record, found, SettingsReview(record)
        broke = self.first(*_BLOWN, *_LOST, after=1)
        # The usual movement is that of normlab's own small models, trained from scratch.
        self.movement = None if record.is_foreign else movement(record, broke.step if broke else math.inf)
        self.times_usual = self.movement.times_usual if self.movement else None

    def first(self, *kinds: str, after: int = 0) -> Symptom | None:
        return next((one for one in self.found if one.kind in kinds and one.step > after), None)

    def abrupt(self) -> Symptom | None:
        """The layers of a pretrained model may differ in size from the start."""
        may_differ = self.record.is_foreign and not starts_far_off(self.record)
        found = (
            one for one in self.found if not (may_differ and one.kind == "weight_jump" and one.step == 1)
        )
        return next((one for one in found if one.is_abrupt), None)

    def where(self, symptom: Symptom) -> str:
        return symptom.place(int(self.settings.depth))

    def renormalises(self) -> bool:
        """Whether the stream passes through norms. Where that is not on record, its level size shows it."""
        sizes = self.record.grid("stream_rms")[1]
        # A stack with small or gated branches starts level too, but does not stay so.
        return "stream_norm_update" in self.record.run.layer_columns or bool(
            len(sizes)
            and np.allclose(sizes[0], sizes[0, -1], rtol=1e-3)
            and np.nanmax(sizes) < _STAYS_LEVEL * sizes[0, -1]
        )

    def dilutes_its_input(self) -> bool:
        """Whether the stream passes through norms, and the branches start large beside their shortcuts."""
        if len(ratios := self.record.grid("ffn_branch_ratio")[1]):
            return self.renormalises() and bool(np.median(ratios[0]) > _LOUD_BRANCH)
        # Probe does not see the branches. Tokens that are alike before any update show the same.
        return self.renormalises() and any(
            one.kind == "token_collapse" and one.step == 1 for one in self.found
        )

    def cause(
        self, kind: str, what: str, symptom: Symptom | None, setting: str | None, evidence: str = ""
    ) -> Cause:
        blamed = f" ({self.settings.spelled(setting)})" if setting and setting in self.settings.config else ""
        place = f", starting {self.where(symptom)}" if symptom else ""
        return Cause(kind, what + blamed + place, evidence, setting, symptom.earliest if symptom else 1)


def find_cause(seen: Evidence, is_doing_well: bool) -> Cause | None:
    """Failures bring each other on. So a reading that an extreme setting confirms beats those before it."""
    with np.errstate(all="ignore"):
        found = [cause for reading in _READINGS if (cause := reading(seen))]
    certain = [one for one in found if one.kind == "layer_fault" or one.setting in seen.settings.extreme]
    if is_doing_well:
        return next(iter([*certain, *(one for one in found if one.kind in _DESPITE_LEARNING)]), None)
    if found and (found[0].setting == "lr" and (seen.settings.times_usual_rate or 0) > _FAR_TOO_MUCH / 2):
        return found[0]
    return next(iter([*certain, *found]), None) or _extreme_setting(seen)


def _layer_fault(seen: Evidence) -> Cause | None:
    """Training does not break one layer from one step to the next, so the code or the hardware did."""
    if (fault := seen.abrupt()) is None or _is_led_up_to(seen, fault):
        return None
    what = {
        "non_finite": "a NaN or an infinity arises",
        "vanishing": "the gradient is cut off",
        "weight_jump": "the weights jump in size",
    }[fault.kind]
    place = f"in layer {fault.first[-1]} " if fault.layers else ""
    clause = f"{what} {place}{fault.when}, with nothing leading up to it"
    return Cause("layer_fault", clause, since=fault.earliest)


def _is_led_up_to(seen: Evidence, fault: Symptom) -> bool:
    record, times = seen.record, seen.times_usual or 0
    if times > _FAR_TOO_MUCH and fault.step <= record.limits.patience:
        return True
    if fault.kind == "weight_jump":
        kinds = (*_BLOWN, *["large_update"] * (times > _TOO_MUCH))
        return any(one.kind in kinds and one.step < fault.earliest for one in seen.found)
    earlier = {one.kind for one in seen.found if one.step <= fault.step}
    if fault.kind == "vanishing":
        return not earlier.isdisjoint([*_BLOWN, "token_collapse"])
    # A loss that blew up long ago and came back does not lead up to a NaN.
    is_blown = (
        record.loss[record.steps < fault.step][-record.limits.patience :] > record.blow_up_level()
    ).any()
    return bool(is_blown or earlier & {"exploding", "logit_growth"} or _overflow(seen))


def starts_far_off(record: Record) -> bool:
    """Pretrained models have huge activations and sharp attention too, but not such a first loss."""
    return (
        record.floor is not None and record.limits.blow_up * max(record.floor, 1) < record.loss[0] < math.inf
    )


def _large_init(seen: Evidence) -> Cause | None:
    symptom = seen.first(*_BLOWN, *_SHARP)
    setting = _first(seen.settings.is_above, ["init_std", "embedding_std"])
    if seen.record.is_foreign and not starts_far_off(seen.record):
        return None
    if symptom and symptom.step == 1 and (setting or not _overflow(seen)):
        return seen.cause("large_init", "its activations are too large before any update", symptom, setting)
    return None


def _large_updates(seen: Evidence) -> Cause | None:
    settings, times = seen.settings, seen.times_usual or 0
    setting = _first(settings.is_below, ["beta2"]) or _first(
        settings.is_above, [f"{part}_lr_scale" for part in ("block", "head", "embedding", "norm")]
    )
    damage, large = seen.first(*_BLOWN, after=1), seen.first("large_update")
    # SGD's first step can be small, and its next ones huge.
    is_large = times > _TOO_MUCH or bool(large and damage and large.earliest <= damage.step)
    if not setting and (
        (settings.times_usual_rate or 0) > _HIGH_RATE if not seen.record.is_foreign else is_large
    ):
        setting = "lr"
    if damage and damage.kind == "non_finite" and not setting and _overflow(seen):
        return None
    # Small initial weights make any update look large, so the size alone is no proof.
    harmed = seen.first(*_SHARP, *_LOST, after=1) or (large and settings.are_known)
    if not (damage or (setting and times > _TOO_MUCH and harmed) or times > _FAR_TOO_MUCH):
        return None
    evidence = seen.movement.evidence if seen.movement and times > _TOO_MUCH else ""
    if not (setting or is_large):
        # Growing attention logits alone are a reading of their own.
        unstable = seen.first("exploding", "blow_up", "non_finite") or (damage and not damage.layers)
        return seen.cause("instability", "training turns unstable", damage, None) if unstable else None
    shown = [one for one in (damage, large, seen.first(*_SHARP, *_LOST, after=1)) if one]
    first = min(shown, key=lambda one: one.step, default=None)
    return seen.cause("large_updates", "its updates are too large", first, setting, evidence)


def _overflow(seen: Evidence) -> Cause | None:
    if (symptom := seen.first("fp16_overflow")) and (
        broken := seen.record.run.summary.get("non_finite_module")
    ):
        return seen.cause("overflow", f"{broken['module']} overflows fp16", symptom, None)
    if (symptom := seen.first("non_finite")) and seen.settings.config.get("precision") == "fp16":
        return seen.cause("overflow", "its numbers overflow", symptom, "precision")
    return None


def _shrinking_weights(seen: Evidence) -> Cause | None:
    steps, norms = seen.record.grid("weight_norm")
    if not len(steps):
        return None
    shares = np.median(norms / norms[0], axis=1)
    if not (found := onset(steps, (norms < _SHRUNK * norms[0]) & (shares < _SHRUNK)[:, None])):
        return None
    row = int(np.nanargmin(shares))
    evidence = (
        f"The median block's weight norm falls from {figure(np.median(norms[0]))} to "
        f"{figure(np.median(norms[row]))} by step {steps[row]}."
    )
    # The decay also wins where clipping leaves the updates no size.
    setting = "clip" if seen.settings.is_below("clip") else "weight_decay"
    what = "weight decay shrinks the weights faster than they learn"
    return seen.cause("shrinking_weights", what, found.symptom("shrinking_weights", ""), setting, evidence)


def _norm_updates(seen: Evidence) -> Cause | None:
    what = "the updates of the norms on the residual stream swamp what the branches learn"
    return (
        seen.cause("norm_updates", what, symptom, None) if (symptom := seen.first("norm_updates")) else None
    )


def _lost_signal(seen: Evidence) -> Cause | None:
    record, ratio = seen.record, starvation(seen.record)
    setting = "shortcut" if seen.settings.config.get("shortcut", "identity") != "identity" else None
    if seen.first("vanishing") or (seen.first("token_collapse") and ratio > STARVED):
        what = "the input is lost on the way up the stack and the gradient on the way down"
        what = what if seen.first("token_collapse") else "the gradient does not reach the lower layers"
        return seen.cause("lost_signal", what, seen.first(*_LOST), setting, _dilution(seen))
    if not (seen.renormalises() or setting):
        return None
    what = "the input is lost on the way up the stack"
    if symptom := seen.first("token_collapse"):
        return seen.cause("lost_signal", what, symptom, setting, _dilution(seen))
    steps, ratios = record.grid("ffn_branch_ratio")
    if found := onset(steps, ratios > _OVERWRITES, record.limits.patience):
        evidence = (
            f"At step {steps[found.row]} a feed-forward branch is {figure(np.nanmax(ratios[found.row]))} times as "
            "large as the shortcut that it joins, so it overwrites the residual stream."
        )
        return seen.cause("lost_signal", what, found.symptom("lost_signal", ""), setting, evidence)
    if ratio > STARVED:
        evidence = f"At the end the last layer's gradient is typically {figure(ratio)} times the first's."
        return seen.cause("lost_signal", "little gradient reaches the lower layers", None, setting, evidence)
    return None


def _dilution(seen: Evidence) -> str:
    """How a stack that renormalises its stream loses its input, if its branches are large enough for that."""
    steps, ratios = seen.record.grid("ffn_branch_ratio")
    typical = np.median(ratios, axis=1) if len(steps) and seen.renormalises() else np.empty(0)
    if not len(loud := np.flatnonzero(np.isfinite(typical) & (typical > _LOUD_BRANCH))):
        return ""
    size = f"{figure(typical[0])} times as large as its shortcut at step {steps[0]}"
    size += f", and {figure(typical[loud[0]])} times by step {steps[loud[0]]}" * bool(loud[0])
    return (
        "The stream passes through norms, so each layer shrinks what came before it to make room for its branches. "
        f"A feed-forward branch is typically {size}."
    )


def _saturated_attention(seen: Evidence) -> Cause | None:
    if symptom := next((one for one in seen.found if one.kind in _SHARP and one.layers), None):
        return seen.cause("saturated_attention", "attention saturates on single keys", symptom, None)
    return None


def _small_updates(seen: Evidence) -> Cause | None:
    settings, times, rate = seen.settings, seen.times_usual, seen.settings.times_usual_rate
    # Without the weights on record, the rate has to stand in for them.
    if not (times if times is not None else rate or 1) < _TOO_LITTLE * settings.depth_share:
        return None
    under_eps = seen.first("under_eps") if not seen.first("vanishing") else None
    setting = _first(settings.is_below, ["clip"]) or ("adam_eps" if under_eps else None)
    setting = setting or _first(settings.is_above, ["adam_eps", "init_std"])
    if not setting and settings.block_scale < min(rate or 1, _TOO_LITTLE * settings.depth_share):
        setting = "block_lr_scale"
    if times is None and not under_eps:
        setting = "lr"
    # A run that reaches the floor at an ordinary rate may be slow for any reason, and a higher rate may break it.
    if not setting and (rate or 0) >= NEAR_USUAL and is_only_slow(seen.record):
        return None
    what = (
        "Adam's eps swamps the gradients, so " * bool(under_eps and setting == "adam_eps") + "its updates are"
    )
    evidence = (
        seen.movement.evidence
        if seen.movement
        else f"The usual rate for this run is {settings.usual_rate:g}."
    )
    found = seen.cause("small_updates", f"{what} too small", under_eps, setting or "lr", evidence)
    whole = f"{found.clause}, throughout the stack and from the first step"
    return found if under_eps else Cause(found.kind, whole, evidence, found.setting)


def _diluted_input(seen: Evidence) -> Cause | None:
    """Such a stack is slow at a rate that suits others, and a higher rate merges its tokens for good."""
    steps, similarity = seen.record.grid("token_similarity")
    if not (seen.dilutes_its_input() and (dilution := _dilution(seen)) and np.isfinite(similarity).any()):
        return None
    row, layer = np.unravel_index(np.nanargmax(similarity), similarity.shape)
    if similarity[row, layer] < _ALIKE or (seen.settings.times_usual_rate or 1) < NEAR_USUAL:
        return None
    evidence = (
        f"{dilution} By step {steps[row]} the similarity of the tokens reaches {similarity[row, layer]:.3f} in "
        f"layer {layer}."
    )
    return Cause("diluted_input", "its branches start large and dilute the input at every layer", evidence)


def _collapsed_router(seen: Evidence) -> Cause | None:
    if (symptom := seen.first("router_collapse")) is None:
        return None
    return seen.cause("router_collapse", "its router sends the tokens to few experts", symptom, None)


def _overfitting(seen: Evidence) -> Cause | None:
    record, what = seen.record, "it memorises its training text"
    if symptom := seen.first("overfitting"):
        return seen.cause("overfitting", what, symptom, None)
    losses, gap = record.series("val_loss")[1], record.gap()
    if not len(losses) or gap is None or record.floor is None or gap > -record.limits.margin:
        return None
    if losses[-1] - record.floor > max(gap + _MEMORISED, -record.limits.margin):
        evidence = f"The training loss ends {-gap:.3f} nats under the floor."
        return seen.cause("overfitting", what, None, None, evidence)
    return None


def _lasting_spike(seen: Evidence) -> Cause | None:
    if (symptom := seen.first("spike")) and any(spike.end is None for spike in seen.record.spikes):
        return seen.cause("lasting_spike", "the loss spikes and does not recover", symptom, None)
    return None


def _extreme_setting(seen: Evidence) -> Cause | None:
    """The last resort. It is a suspicion, and its sentence says so."""
    if not (suspects := seen.settings.extreme or seen.settings.odd_parameters):
        return None
    named = listed([seen.settings.spelled(key) for key in suspects])
    clause = f"{named} {'are' if len(suspects) > 1 else 'is'} far from the default"
    return Cause("extreme_setting", clause, setting=next(iter(suspects)))


def _first(holds: Callable[[str], bool], keys: Iterable[str]) -> str | None:
    return next(filter(holds, keys), None)


# Causes before their effects.
_READINGS = (
    _layer_fault,
    _large_init,
    _large_updates,
    _overflow,
    _shrinking_weights,
    _norm_updates,
    _lost_signal,
    _saturated_attention,
    _diluted_input,
    _small_updates,
    _collapsed_router,
    _overfitting,
    _lasting_spike,
)
