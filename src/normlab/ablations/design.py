"""From a change and a set-up to the two sides of a trial, and the other set-ups in which it is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from normlab.ablations.rates import rate_ratio
from normlab.ablations.trials import FRUGAL, Side, config_of
from normlab.config import Config, search_path
from normlab.config.keys import request_of
from normlab.config.overrides import key_of, spell
from normlab.config.parse import axes, is_for_hydra
from normlab.errors import ConfigError, Refused

# A run would read the built-in text six times.
PROXY = ("size=proxy", "recipe=llama", "data=stdlib")
_KEPT = ("out=results/runs/ablate", "checkpoint.every=1000", "checkpoint.keep=1")
_LENGTHS = {"in a shorter run": 0.5, "in a longer run": 2}
_INITS = ("gpt2", "xavier", "normal")
# Losses can be compared only if these are the same.
_TASK = ("data", "tokenizer", "objective", "eval.tokens")
_MASKS = ("masking", "mask_rate")


@dataclass(frozen=True)
class Variant:
    """Both sides again, in a set-up that differs in one respect."""

    name: str
    factor: str
    """What the verdict depends on, if it does not hold here."""
    settings: str
    change: Side
    baseline: Side


@dataclass(frozen=True)
class Design:
    typed: tuple[str, ...]
    on: tuple[str, ...]
    change: Side
    baseline: Side
    first_rate: float
    """The baseline's."""
    ratio: float
    """The change's usual rate over the baseline's."""
    hydra: tuple[str, ...] = ()
    lengths: list[Variant] = field(default_factory=list)
    inits: list[Variant] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return " ".join(self.typed)


@search_path.reading_once()
def design_of(typed: Sequence[str], on: Sequence[str] = ()) -> Design:
    _check_typed(typed, on)
    settings = [one for one in on if not is_for_hydra(one)]
    baseline = (*PROXY, *FRUGAL, *_KEPT, *settings)
    # Both sides are matched to one model, and so to each other.
    baseline += tuple(one for one in typed if key_of(one) == "match")
    change = (*baseline, *typed)
    ours, theirs = config_of(change), config_of(baseline)
    _check_sides(typed, settings, ours, theirs)
    design = Design(
        tuple(typed),
        tuple(on),
        change,
        baseline,
        theirs.lr,
        rate_ratio(change, baseline),
        tuple(filter(is_for_hydra, on)),
    )
    _add_lengths(design, ours, theirs)
    _add_init(design, theirs)
    return design


def _check_typed(typed: Sequence[str], on: Sequence[str]) -> None:
    for key, values in [*axes(typed).items(), *axes(on).items()]:
        if len(values) > 1:
            raise ConfigError(f"{key} has {len(values)} values, but ablate judges one change in one set-up.")
        if key in ("experiment", "resume", "resume_step"):
            raise Refused(f"{key}= has no effect on ablate, which chooses its runs itself.")
    for key in axes(typed):
        if key == "lr":
            raise Refused(
                "lr is no change: each side gets its own best rate. `--on lr=RATE` starts the search."
            )
        if is_for_hydra(key):
            raise Refused(f"{key} says where both sides run, so it belongs after --on.")


def _check_sides(typed: Sequence[str], on: Sequence[str], ours: Config, theirs: Config) -> None:
    for settings, users in ((typed, [ours]), (on, [ours, theirs])):
        used = {key_of(override) for config in users for override in config.overrides}
        for key in (key for key in axes(settings) if key not in used):
            raise Refused(next((n for n in ours.notes if n.startswith(f"{key}=")), f"{key} has no effect."))
    if request_of(ours, "out") == request_of(theirs, "out"):
        raise Refused(
            f"{' '.join(typed)} changes nothing in how the baseline trains. Give the baseline's value after --on."
        )
    shared, before = _TASK + _MASKS * theirs.masks, theirs.flat()
    for key, value in ours.flat().items():
        if key.startswith(shared) and before.get(key) != value:
            raise Refused(
                f"The change has {spell(key, value)} and the baseline has not, so their losses measure different "
                f"things. Give {key} after --on, where it applies to both."
            )


def _add_lengths(design: Design, ours: Config, theirs: Config) -> None:
    for name, factor in _LENGTHS.items():
        change, baseline = (f"steps={max(1, round(config.steps * factor))}" for config in (ours, theirs))
        variant = Variant(name, "length", baseline, (*design.change, change), (*design.baseline, baseline))
        if reason := refusal(variant):
            design.notes.append(f"The verdict is not checked {name}. {reason}")
        else:
            design.lengths.append(variant)


def _add_init(design: Design, baseline: Config) -> None:
    if "init" in axes(design.typed):
        design.notes.append("The verdict is not checked under a second init, as the change chooses the init.")
        return
    for setting in (f"init={init}" for init in _INITS if init != baseline.init):
        variant = Variant(
            "under a second init", "init", setting, (*design.change, setting), (*design.baseline, setting)
        )
        if not refusal(variant):
            design.inits.append(variant)
            return
    design.notes.append("The verdict is not checked under a second init, as none suits both sides.")


def refusal(variant: Variant) -> str | None:
    try:
        ours, theirs = config_of(variant.change), config_of(variant.baseline)
    except ConfigError as error:
        return str(error)
    if not any(
        side[-1] in config.overrides for side, config in ((variant.change, ours), (variant.baseline, theirs))
    ):
        return f"{variant.settings} has no effect."
    return "The two sides would be the same." if request_of(ours) == request_of(theirs) else None
