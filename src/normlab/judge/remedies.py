"""What to change after a failure, chosen from the evidence. Fixes that keep the user's method come first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from normlab.config import search_path
from normlab.judge.formatting import count, figure, name_layers
from normlab.judge.outcome import starvation
from normlab.judge.record import Record, number
from normlab.judge.symptoms import Symptom

_LONG_WARMUP = 0.3
_SHORT_WARMUP = 0.05
# The usual rate is this over the width: 2e-3 at width 64 and 2.5e-4 at 512. Deeper stacks get less.
_RATE_TIMES_WIDTH = 0.128
_SHALLOW = 12
_FAR = 2.5
# Up to this depth small weights and a warm-up are enough; beyond it the blocks must also slow down.
_MENDED_BY_INIT = 8
_FULL_RATE_LAYERS = 10
# A branch of this size beside its shortcut overwrites the stream within a few layers.
_LOUD_BRANCH = 0.3
_STAYS_LEVEL = 4
_SMALL_STD = 0.02
_BLOWN = {"exploding", "non_finite", "blow_up"}
_COLLAPSED = {"vanishing", "token_collapse", "under_eps"}
_SHARP = {"logit_growth", "attention_collapse"}


@dataclass(frozen=True)
class Fix:
    advice: str
    changes: dict[str, Any]
    reason: str


class Diagnosis:
    def __init__(self, record: Record, found: list[Symptom], broke: bool) -> None:
        self.record, self.config, self.found = record, record.run.config, found
        kinds = {symptom.kind for symptom in found}
        self.blown = bool(kinds & _BLOWN)
        self.collapsed = bool(kinds & _COLLAPSED) or (broke and starvation(record) > 10)
        self.sharp = bool(kinds & _SHARP)
        self.swamped = "norm_updates" in kinds
        self.broken = broke or self.blown or self.collapsed or self.sharp or self.swamped
        self.rate = record.setting("lr")
        self.depth = max(record.setting("depth") or 1, 1)
        # A parametrisation carries the rate of its base model to every width and depth.
        width = record.setting("parametrization.base_width") or record.setting("width")
        self.has_depth_rule = "parametrization.base_depth" in self.config
        for_optimizer = number(record.run.summary.get("rate_scale")) or 1
        self.shallow_rate = _rounded(for_optimizer * (_RATE_TIMES_WIDTH / width if width else 1e-3))
        self.block_scale = record.setting("block_lr_scale") or 1
        self.depth_share = 1.0 if self.has_depth_rule else min(1, math.sqrt(_SHALLOW / self.depth))
        self.usual_rate = _rounded(self.shallow_rate * min(1, self.depth_share / self.block_scale))
        # nGPT fixes the length of its weights, queries and keys, so it refuses settings for them.
        self.has_free_weights = self.config.get("placement") != "ngpt"

    def faults(self) -> Iterator[Fix]:
        """What no setting mends: the very first event is in one layer, and is not of training's making."""
        first = self.found[0] if self.found else None
        if first and first.layers and first.is_abrupt:
            place = name_layers(first.layers[-1:])
            reason = (
                f"Nothing leads up to the {first.kind} there, which points to the code, not the settings."
            )
            yield Fix(f"Inspect {place}", {}, reason)

    def remedies(self) -> Iterator[Fix]:
        """Mend every setting that the evidence speaks against. They are meant to be applied together."""
        config = self.config
        if not self.broken:
            return
        if self.swamped:
            yield self._slow_the_norms()
        elif self.rate and self.rate > _FAR * self.usual_rate:
            times = figure(self.rate / self.usual_rate)
            reason = f"The rate of {self.rate:g} is {times} times the usual one for this size."
            yield Fix("Lower the rate", {"lr": self.usual_rate}, reason)
        if self._starts_at_full_rate():
            yield Fix("Warm up", {"warmup": _LONG_WARMUP}, "The first updates came at nearly the full rate.")
        if self.collapsed and not self.swamped and self._renormalises() and config.get("shortcut") != "none":
            yield from self._protect_the_stream()
        if self.has_free_weights and self._is_too_large_at_once():
            reason = "The stream or the attention logits are too large before any update: start from smaller weights."
            if config.get("init") == "xavier":
                yield Fix("", {"init": "normal"}, reason)
            elif (self.record.setting("init_std") or 0) > _SMALL_STD:
                yield Fix("", {"init_std": _SMALL_STD}, reason)
        if self.blown and config.get("clip") == 0:
            yield Fix("", {"clip": 1}, "Clipping was off while the run blew up.")
        if config.get("precision") == "fp16" and any(symptom.kind == "non_finite" for symptom in self.found):
            yield Fix("", {"precision": "bf16"}, "fp16 overflows at 65504, and bf16 does not.")

    def alternatives(self) -> Iterator[Fix]:
        """Each to be tried alone. Those that change the method come last."""
        config = self.config
        if not self.broken:
            if not any(self.faults()):
                yield from self._speed_up()
            return
        if self.sharp and self._can_add_qk_norm() and self._attention_is_sharp():
            yield Fix(
                "Normalise queries and keys", {"attention.qk_norm": True}, "That bounds the attention logits."
            )
        if config.get("z_loss") == 0 and any(s.kind == "logit_growth" and not s.layers for s in self.found):
            yield Fix("", {"z_loss": 1e-4}, "A z-loss holds the output logits in place.")
        if config.get("shortcut") == "none":
            yield Fix("", {"shortcut": "identity"}, "Without a shortcut nothing carries the gradient down.")
        if not self.swamped and (not self.rate or self.rate <= _FAR * self.usual_rate):
            lower = {"lr": _rounded(self.rate / 3)} if self.rate else {}
            yield Fix("Lower the rate", lower, "Smaller updates may get past the step at which it broke.")
        if self.blown and "clip" not in config:
            yield Fix("Clip the gradients", {}, "Clipping keeps one bad batch from throwing the weights far.")
        if self.blown and config.get("norm") == "none" and config.get("placement") in ("pre", "post", "deep"):
            yield Fix("", {"norm": "layernorm"}, "Another method: without a norm nothing bounds the stream.")
        if self.collapsed and (self._renormalises() or config.get("placement") == "post"):
            if config.get("placement") == "post":
                reason = "Another method: DeepNorm keeps the norm where it is, and weights the shortcut."
                yield Fix("", {"placement": "deep"}, reason)
            if config.get("placement") != "pre":
                reason = "Another method: with the norm inside the branch, the gradient has a free path down."
                yield Fix("Move the norms into the branches", {"placement": "pre"}, reason)

    def _slow_the_norms(self) -> Fix:
        """The rates of parametrization=stream_aware, as settings that go with any init and parametrisation."""
        advice, reason = (
            "Slow the norms down",
            "The norms on the stream need a far lower rate than the matrices",
        )
        if self.has_depth_rule:
            scale = _rounded((self.record.setting("norm_lr_scale") or 1) / 10)
            return Fix(advice, {"norm_lr_scale": scale}, f"{reason}.")
        share = float(f"{self.depth_share:.2g}")
        changes = {"lr": _FAR * self.shallow_rate, "block_lr_scale": share}
        changes["norm_lr_scale"] = _rounded(min(1, 2 / self.depth / share))
        reason += (
            ": theirs must fall as 1 / depth, and the matrices' only as its root. Slowing the whole block starves "
            "the matrices. parametrization=stream_aware applies these rules at any depth."
        )
        return Fix(advice, changes, reason)

    def _protect_the_stream(self) -> Iterator[Fix]:
        """In a stack that rescales its stream at every layer, each branch dilutes what came before it."""
        config, ratios = self.config, self.record.grid("ffn_branch_ratio")[1]
        share = float(np.median(ratios[0])) if len(ratios) else math.inf
        shrink = share > _LOUD_BRANCH and config.get("init", "xavier") == "xavier" and self.has_free_weights
        if shrink:
            size = f"start at {figure(share)} of the stream and " if math.isfinite(share) else ""
            reason = f"The branches {size}wash out the input, layer by layer; smaller weights keep it."
            yield Fix("Start from smaller weights", {"init": "normal"}, reason)
        if self.depth <= _MENDED_BY_INIT:
            if shrink and self.rate and self.rate < self.usual_rate:
                yield Fix("", {"lr": self.usual_rate}, "Small weights need a higher rate to learn in time.")
            if self.record.warmup < round(_LONG_WARMUP * self.record.planned) / (1 if shrink else 2):
                yield Fix(
                    "Warm up for longer", {"warmup": _LONG_WARMUP}, "A long warm-up guards the first steps."
                )
            return
        scale = min(0.5, _rounded(_FULL_RATE_LAYERS / self.depth))
        if self.rate and not self.has_depth_rule and self.rate * self.block_scale > self.shallow_rate * scale:
            reason = (
                f"The updates of {self.depth:g} layers add up, so the blocks need a lower rate than the head."
            )
            yield Fix("Slow the blocks down", {"lr": self.shallow_rate, "block_lr_scale": scale}, reason)
        if (shrink or config.get("init") == "normal") and "attention" in config and self._can_add_qk_norm():
            yield Fix(
                "", {"attention.qk_norm": True}, "QK-norm lets attention learn from small, slow weights."
            )

    def _speed_up(self) -> Iterator[Fix]:
        if self.record.gap() is None:
            yield Fix(
                "Pass floor_loss= to Probe", {}, "Without a floor, learning cannot be told from stalling."
            )
            return
        if self.rate and self.rate * _FAR <= self.usual_rate:
            reason = f"Nothing on record is broken, and {self.rate:g} is a low rate for this size."
            yield Fix("Raise the rate", {"lr": self.usual_rate}, reason)
        steps = max(3 * self.record.planned, 2 * self.record.limits.min_steps)
        reason = (
            f"Nothing on record is broken; {count(self.record.last, 'step')} may be too few to use context."
        )
        yield Fix("Train for longer", {"steps": steps}, reason)
        if self.config.get("positions", "rope") != "rope":
            yield Fix(
                "", {"positions": "rope"}, "Absolute positions keep a small model on the floor for long."
            )

    def _starts_at_full_rate(self) -> bool:
        if "warmup" in self.config:
            return self.record.warmup < _SHORT_WARMUP * self.record.planned and self.record.warmup < 1000
        rates = self.record.series("lr")[1]
        return bool(len(rates) and rates[0] > rates.max() / 2)

    def _renormalises(self) -> bool:
        """Whether the stream leaves the upper layers at one size, as it does when a norm closes each block."""
        sizes = self.record.grid("stream_rms")[1]
        if not len(sizes):
            return False
        # A stack with small or gated branches starts level too, but does not stay so.
        return bool(
            np.allclose(sizes[0], sizes[0, -1], rtol=1e-3) and np.nanmax(sizes) < _STAYS_LEVEL * sizes[0, -1]
        )

    def _can_add_qk_norm(self) -> bool:
        path = search_path.shipped("placement").get(str(self.config.get("placement")))
        refused = (
            path and "attention.qk_norm=true" in search_path.about(search_path.read_yaml(path), path).refuses
        )
        return not (refused or self.config.get("attention.qk_norm") or self.config.get("qk_clip"))

    def _is_too_large_at_once(self) -> bool:
        return any(symptom.kind in _BLOWN | _SHARP and symptom.step == 1 for symptom in self.found)

    def _attention_is_sharp(self) -> bool:
        return self.has_free_weights and any(
            symptom.kind in _SHARP and symptom.layers for symptom in self.found
        )


def _rounded(rate: float) -> float:
    return float(f"{rate:.0e}")
