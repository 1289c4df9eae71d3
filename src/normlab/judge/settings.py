"""A run's settings beside the usual ones for its size, recipe and methods."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from normlab.config import GROUPS, Config, rules, search_path
from normlab.config.keys import meaning_of
from normlab.config.overrides import key_of, spell
from normlab.errors import NormlabError, Refused
from normlab.judge.formatting import rounded
from normlab.judge.record import Record, number
from normlab.runs import Run

# These belong to the sweep: with them a command would run the experiment's other parts, or set the run aside.
_NOT_REPEATED = ("experiment", "fresh", "jobs")
_NOT_FROM_SCRATCH = (*_NOT_REPEATED, "resume", "resume_step", "tokens", "match")
# AdamW's usual rate, at this width and number of steps.
_TINY_RATE, _TINY_WIDTH, _USUAL_STEPS = 2e-3, 64, 300
_SHALLOW = 12
# Other defaults follow from these.
_SHAPING = ("width", "init", "independent_decay")
# With these, the settings of a Hugging Face model follow without its files.
_PUBLISHED = ("model.id", "model.pretrained", "model.fingerprint", "depth", "heads", "objective")
# Outside these ranges a setting is known to harm training. Where 0 turns it off, 0 is ordinary too.
_ORDINARY = {
    **dict.fromkeys(["beta1", "optimizer.beta1", "optimizer.momentum"], (0, 0.98)),
    **dict.fromkeys(["logit_soft_cap", "attention.soft_cap", "qk_clip"], (4, math.inf)),
    **dict.fromkeys(["head_lr_scale", "embedding_lr_scale"], (0.03, 20)),
    **dict.fromkeys(["block_lr_scale", "norm_lr_scale"], (0, 5)),
    "beta2": (0.8, 1),
    "adam_eps": (0, 1e-5),
    "norm.eps": (0, 1e-2),
    "clip": (0.02, math.inf),
    "weight_decay": (0, 1),
    "dropout": (0, 0.3),
    "z_loss": (0, 0.02),
    "init_std": (0.002, 0.2),
    "embedding_std": (0.005, 5),
    "mask_rate": (0.04, 0.6),
    "batch_size": (4, math.inf),
    "seq_len": (6, math.inf),
}
_OFF_AT_ZERO = ("clip", "logit_soft_cap", "attention.soft_cap", "qk_clip")
_LONGEST_WARMUP = 0.6
# A method's own parameters have no known range, so they are held against their defaults.
_FAR_PARAMETER = 4


class SettingsReview:
    def __init__(self, record: Record) -> None:
        self.record, self.config = record, record.run.config
        self.are_known = record.run.summary.get("source") != "probe"
        """Of a user's own loop, only the depth and the rate are on record."""
        self.rate = record.setting("lr")
        self.depth = max(record.setting("depth") or 1, 1)
        self.block_scale = record.setting("block_lr_scale") or 1
        self.has_depth_rule = "parametrization.base_depth" in self.config
        self.depth_share = min(1, math.sqrt(_SHALLOW / self.depth))
        """The share of a shallow stack's rate that this one's blocks can take."""
        self.hurry = min(max(_USUAL_STEPS / max(record.planned, 1), 1), 2)
        """A short run does best at up to twice the rate."""

    @cached_property
    def defaults(self) -> Config:
        """What the run would have had with only its size, recipe and methods named."""
        from normlab.config.compose import compose

        groups = [group for group in GROUPS if group not in ("data", "tokenizer")]
        chosen = {g: name for g in groups if (name := str(self.config.get(g))) in search_path.options(g)}
        keys = _SHAPING + _PUBLISHED * ("model.fingerprint" in self.config)
        shaping = {key: self.config[key] for key in keys if key in self.config}
        if (length := self.record.setting("seq_len") or 0) >= _ORDINARY["seq_len"][0]:
            shaping["seq_len"] = int(length)
        # The run may have been valid only with another setting, as BatchNorm is with objective=mlm.
        for asked in (chosen | shaping, chosen | shaping | {"objective": "mlm"}, chosen):
            with suppress(NormlabError):
                return compose(asked, collapse=True)
        return compose({})

    @property
    def is_orthogonal(self) -> bool:
        return self.are_known and self.defaults.optimizer.about.optimizer.update == "orthogonal"

    @cached_property
    def shallow_rate(self) -> float | None:
        """The usual rate for this width, optimiser and number of steps."""
        # A parametrisation carries the rate of its base model to every width.
        width = self.record.setting("parametrization.base_width") or self.record.setting("width")
        if self.record.is_foreign or not width:
            return None
        if self.defaults.is_pretrained:
            return self.defaults.lr
        traits = self.defaults.optimizer.about.optimizer
        # Adam's step grows with a matrix's width, and an orthogonalised one with the root of it.
        power = {"gradient": 0, "relative": 0, "orthogonal": 0.5}.get(str(traits.update), 1)
        scale = number(self.record.run.summary.get("rate_scale")) or traits.rate_scale
        tuned = self.defaults.lr if "lr" in _settings_of(self.defaults.recipe) else 0
        return rounded(max(scale * self.hurry * _TINY_RATE * (_TINY_WIDTH / width) ** power, tuned))

    @cached_property
    def usual_rate(self) -> float | None:
        """The same for this depth."""
        share = 1 if self.has_depth_rule else min(1, self.depth_share / min(self.block_scale, 1))
        return self.shallow_rate and rounded(self.shallow_rate * share)

    @property
    def times_usual_rate(self) -> float | None:
        return self.rate / self.usual_rate if self.rate and self.usual_rate else None

    @cached_property
    def extreme(self) -> dict[str, Any]:
        """The settings that lie outside their ordinary range, each with its default."""
        keys = [
            key
            for key, (low, high) in _ORDINARY.items()
            if (value := self.record.setting(key)) is not None
            and not (low <= value <= high or (value == 0 and key in _OFF_AT_ZERO))
        ]
        keys += ["warmup"] * (self.record.warmup > _LONGEST_WARMUP * self.record.planned)
        keys += ["activation"] * (self.config.get("activation") == "sigmoid")
        defaults = self.defaults.flat() if keys and self.are_known else {}
        return {key: defaults[key] for key in keys if defaults.get(key, self.config[key]) != self.config[key]}

    @cached_property
    def odd_parameters(self) -> dict[str, Any]:
        """The parameters of the model's methods that lie far from their defaults, each with its default."""
        return {
            key: default
            for key, default in (self.defaults.flat() if self.are_known else {}).items()
            if key.startswith(("norm.", "placement.", "shortcut.", "ffn.")) and key not in _ORDINARY
            if number(default) and (value := self.record.setting(key)) is not None
            if not 1 / _FAR_PARAMETER < value / default < _FAR_PARAMETER
        }

    def is_above(self, key: str) -> bool:
        return key in self.extreme and self.config[key] > _ORDINARY[key][1]

    def is_below(self, key: str) -> bool:
        return key in self.extreme and self.config[key] < _ORDINARY[key][0]

    def spelled(self, key: str) -> str:
        return spell(key, plain(self.config.get(key)))

    def accepts(self, changes: Mapping[str, Any]) -> bool:
        """False if `normlab train` would refuse the changes, as a method's YAML may have it do."""
        from normlab.runs.resume import recorded_config

        # A run of another model lacks our model's settings. That is known even without the model's files.
        lacking = (
            changes.keys() - self.config.keys() if self.config.get("model", "normlab") != "normlab" else ()
        )
        if any(meaning_of(key).of_our_model for key in lacking):
            return False
        try:
            changed = recorded_config(self.record.run, changes).flat()
        except NormlabError as error:
            # Any other error is about the run, such as a method whose files are not at hand.
            return not isinstance(error, Refused)
        # A placement may ignore the choice of a norm.
        return changes.items() <= changed.items()

    def new(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {key: plain(value) for key, value in changes.items() if self.config.get(key) != value}

    def changed(self, changes: Mapping[str, Any]) -> dict[str, Any] | None:
        """What to type to train this run anew with the changes; None if that cannot be told."""
        from normlab.config.compose import compose

        if self.from_scratch is None:
            return None
        # Another method does not take the old one's parameters.
        new = self.new(changes)
        asked = {
            k: v for k, v in self.from_scratch.items() if not {k, k.partition(".")[0]} & new.keys()
        } | new
        with suppress(NormlabError):
            config = compose(asked, collapse=True)
            # A change can take the effect from a setting, which is then refused, or give it to one.
            effective, settings = set(map(key_of, config.overrides)), config.flat()
            asked = {key: value for key, value in asked.items() if key in effective}
            asked |= {key: value for key, value in changes.items() if settings.get(key, value) != value}
        return asked

    @cached_property
    def default_recipe(self) -> str | None:
        """The default recipe, if the run's own tunes no rate, and the user chose nothing that it would set."""
        from normlab.config.compose import compose

        if self.from_scratch is None or "lr" in _settings_of(self.defaults.recipe):
            return None
        recipe = compose({}).recipe
        return None if _settings_of(recipe).keys() & self.from_scratch.keys() else recipe

    @cached_property
    def from_scratch(self) -> dict[str, Any] | None:
        """What to type to train this run anew; None if that cannot be told.

        The stored overrides give only the names. Their values come from config.yaml, which holds no interpolation.
        """
        from normlab.config.compose import compose
        from normlab.runs.resume import recorded_config

        run = self.record.run
        if (overrides := own_overrides(run)) is None:
            return None
        usable = {key: plain(value) for key, value in run.config.items() if key not in _NOT_FROM_SCRATCH}
        asked = {key: usable[key] for key in map(key_of, overrides) if key in usable}
        if any("${" in repr(value) and not meaning_of(key).text for key, value in asked.items()):
            return None

        def differing(config: Config) -> dict[str, Any]:
            others = config.flat()
            keys = [key for key in usable if key not in inert and not key.startswith("wandb.")]
            return {key: usable[key] for key in keys if others.get(key, usable[key]) != usable[key]}

        plainest = compose({}).flat()
        # The default recipe may have changed since, and a branch's overrides lack its parent's.
        groups = GROUPS if run.summary.get("parent") else ["recipe"]
        asked = {key: usable[key] for key in groups if usable.get(key) not in (None, plainest[key])} | asked
        try:
            inert = rules.inert_keys(recorded_config(run))
            if run.summary.get("parent"):
                asked |= {"objective": usable["objective"], **differing(self.defaults)}
            # So may any other default, and what a method prescribes. Some follow from the groups and the init.
            for keys in ({*GROUPS, *_SHAPING}, usable):
                asked |= {k: v for k, v in differing(compose(asked, collapse=True)).items() if k in keys}
        except NormlabError:
            return None if run.summary.get("parent") else asked
        return asked


def _settings_of(recipe: str) -> dict[str, Any]:
    # Hydra is slow to import, and a report of healthy runs needs none of it.
    from normlab.config.groups import default_tree

    return dict(default_tree({"recipe": recipe})["_recipe_"])


def own_overrides(run: Run) -> list[str] | None:
    """The overrides that repeat this run alone; None for a run from the user's own loop."""
    overrides = run.summary.get("overrides")
    if not isinstance(overrides, list) or run.summary.get("source") == "probe":
        return None
    return [override for override in map(str, overrides) if key_of(override) not in _NOT_REPEATED]


def plain(value: Any) -> Any:
    """As a user would type it: 30 and not 30.0."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e6 else value
