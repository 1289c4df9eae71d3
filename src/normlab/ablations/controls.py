"""Baselines that have what a change brings along by the way: smaller branches at the start, or more parameters."""

import math
from collections.abc import Sequence

from normlab.ablations.design import Design, Variant
from normlab.ablations.trials import Side, Train, Trial, TrialResult, config_of
from normlab.errors import ConfigError

# One step that moves nothing shows how a model starts.
_START = ("steps=1", "warmup=1", "probe.every=1", "probe.drop_layers=0", "eval.tokens=1024")
_STILL = 1e-12
# Few values, so that changes share their controls' runs.
_BRANCH_SCALES = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
_AS_SMALL = math.sqrt(2)
_AS_MANY = 1.01


def controls(design: Design, train: Train) -> tuple[list[Variant], list[str]]:
    """The controls that the change calls for, and why there is not the other."""
    ours, theirs = _starts(train, [design.change, design.baseline])
    found = [_small_branches(design, train, ours, theirs), _parameters(design, train, ours, theirs)]
    return [one for one in found if isinstance(one, Variant)], [one for one in found if isinstance(one, str)]


def _starts(train: Train, sides: Sequence[Side]) -> list[TrialResult]:
    return train([Trial((*side, *_START), _STILL, 0) for side in sides])


def _control(design: Design, name: str, factor: str, settings: Sequence[str]) -> Variant:
    return Variant(name, factor, " ".join(settings), design.change, (*design.baseline, *settings))


def _small_branches(design: Design, train: Train, ours: TrialResult, theirs: TrialResult) -> Variant | str:
    sizes = f"{ours.branch_size:.2g} of the stream, against the baseline's {theirs.branch_size:.2g}"
    if math.isnan(ours.branch_size + theirs.branch_size):
        return "The size of the branches could not be measured, so there is no control for it."
    if not ours.branch_size * _AS_SMALL < theirs.branch_size:
        return f"The change's branches start at {sizes}, so they need no control."
    scaled = [
        ("shortcut=scaled", "shortcut.skip=1", f"shortcut.branch={scale:g}") for scale in _BRANCH_SCALES
    ]
    sides = [(*design.baseline, *settings) for settings in scaled]
    if config_of(design.baseline).shortcut.name != "identity" or not _takes(sides[0], "shortcut=scaled"):
        return f"The change's branches start at {sizes}. This baseline's cannot be scaled, so there is no control."
    small = [start.branch_size <= ours.branch_size * _AS_SMALL for start in _starts(train, sides)]
    settings = scaled[small.index(True) if any(small) else -1]
    return _control(design, "against branches as small", "branch size", settings)


def _takes(side: Side, setting: str) -> bool:
    try:
        return setting in config_of(side).overrides
    except ConfigError:
        return False


def _parameters(design: Design, train: Train, ours: TrialResult, theirs: TrialResult) -> Variant | str:
    counts = f"{ours.parameters:,} parameters, against the baseline's {theirs.parameters:,}"
    if ours.parameters <= theirs.parameters * _AS_MANY:
        return f"The change has {counts}, so they need no control."
    baseline = config_of(design.baseline)
    if not baseline.has("ffn_mult"):
        return f"The change has {counts}. normlab cannot widen this baseline's FFN, so there is no control."
    half = max(1, baseline.ffn_width // 2)
    [narrower] = _starts(train, [(*design.baseline, f"ffn_mult={half / baseline.width}")])
    per_unit = (theirs.parameters - narrower.parameters) / max(1, baseline.ffn_width - half)
    added = math.ceil((ours.parameters - theirs.parameters) / per_unit) if per_unit else math.inf
    setting = f"ffn_mult={round((baseline.ffn_width + added) / baseline.width, 6)}"
    if not _takes((*design.baseline, setting), setting):
        return f"The change has {counts}. No FFN is wide enough to match that, so there is no control."
    return _control(design, "against as many parameters", "parameters", [setting])
