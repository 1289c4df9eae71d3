"""Measure the default statistics and the user's own, so that one that fails costs only its column."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args

import torch
from torch import Tensor, nn

from normlab.config import Config
from normlab.errors import ConfigError
from normlab.model.passes import forked_generators
from normlab.model.site import instantiate
from normlab.probe.layers import AttentionLayers, ForwardLayers, Layers
from normlab.probe.notes import Notes, describe, lacking
from normlab.probe.statistic import Statistic, Values, When
from normlab.probe.statistics import DEFAULTS
from normlab.probe.tensors import Columns
from normlab.runs.columns import LAYERS, METRICS

# The name is a column of run.layers, and names a file beside the run's other tables.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_TAKEN = {*LAYERS, *METRICS, "step", "layer", "steps", "layers", "details"}
NAME_RULE = "give a name that normlab does not use, of up to 64 lower-case letters, digits and underscores"


def is_free(name: object) -> bool:
    return isinstance(name, str) and name not in _TAKEN and _NAME.fullmatch(name) is not None


def checked_statistics(given: Any) -> list[Statistic]:
    """The user's own: one, several or none."""
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for one in found:
        if not isinstance(one, Statistic):
            raise ConfigError(
                f"{one!r} is no statistic. Give an instance of a subclass of normlab.Statistic."
            )
        kind, name = type(one).__name__, getattr(one, "name", None)
        if not is_free(name):
            raise ConfigError(f"{kind}.name is {name!r}: {NAME_RULE}.")
        if not all(isinstance(text, str) for text in (getattr(one, "definition", None), one.label)):
            raise ConfigError(f"{kind} needs a `definition`: one sentence on what {name} is, as a string.")
        if (when := getattr(one, "when", None)) not in get_args(When):
            raise ConfigError(f"{kind}.when is {when!r}: choose one of {', '.join(get_args(When))}.")
    if len(names := [one.name for one in found]) > len(set(names)):
        raise ConfigError(f"Two statistics have the same name: {', '.join(names)}.")
    return found


def statistics_of(config: Config) -> list[Statistic]:
    """What `statistic=` adds to the defaults. Its target may be a function that returns several."""
    return checked_statistics(instantiate(config.statistic, object))


class Statistics:
    def __init__(self, own: Sequence[Statistic], notes: Notes) -> None:
        self.own, self._notes = own, notes
        self._by_moment = {when: [s for s in (*DEFAULTS, *own) if s.when == when] for when in get_args(When)}

    def measure(self, when: When, layers: Layers[Any]) -> Columns:
        return self._each(when, layers, lambda statistic: statistic.measure(layers))

    def before_update(self, layers: Layers[Any]) -> None:
        self._each("update", layers, lambda statistic: statistic.before_update(layers))

    def of_streams(
        self, modules: Sequence[nn.Module], inputs: Tensor, outputs: Tensor, real: Tensor | None
    ) -> Columns:
        return self.measure("forward", ForwardLayers(modules, inputs, outputs, real))

    def of_logits(self, modules: Sequence[nn.Module], logits: Tensor, real: Tensor | None) -> Columns:
        return self.measure("attention", AttentionLayers(modules, logits, real))

    def _each(self, when: When, layers: Layers[Any], action: Callable[[Statistic], Values]) -> Columns:
        found: Columns = {}
        failed: dict[str, list[str]] = {}
        for statistic in self._by_moment[when]:
            try:
                if statistic in self.own:
                    with forked_generators(layers.device):
                        values = _column(action(statistic), layers, when)
                else:
                    values = action(statistic)  # type: ignore[assignment]
                if values is not None:
                    found[statistic.name] = values
            except Exception as error:
                failed.setdefault(describe(error), []).append(statistic.name)
        for cause, names in failed.items():
            self._notes.fail(lacking(", ".join(names)), cause)
        return found


def _column(values: Values, layers: Layers[Any], when: When) -> Tensor | None:
    """A copy, since the user's value may be a view of a weight."""

    def copied(value: Tensor | float | None) -> Tensor:
        tensor = torch.as_tensor(math.nan if value is None else value).detach()
        return tensor.to(layers.device, torch.float32, non_blocking=tensor.is_cpu, copy=True)

    if values is None:
        return None
    column = (
        torch.stack([copied(x).squeeze() for x in values]) if isinstance(values, Sequence) else copied(values)
    )
    if column.shape != (len(layers),) and (column.ndim or when in ("forward", "attention")):
        raise ValueError(
            f"measure gave the shape {tuple(column.shape)}; give one number for each of `layers`"
        )
    return column
