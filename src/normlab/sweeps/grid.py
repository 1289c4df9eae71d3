"""From the command line and its experiment to the configurations of all its runs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from normlab.config import Config, search_path
from normlab.config.compose import compose, overlaid
from normlab.config.experiment import Experiment, load_experiment
from normlab.config.keys import request_of
from normlab.config.overrides import key_of
from normlab.config.parse import MOST_RUNS, axes, is_for_hydra, refuse_several, single_values
from normlab.errors import ConfigError, Damaged, Refused

Axes = Mapping[str, Sequence[Any]]
_MANY_CELLS = 100


@dataclass
class Grid:
    parts: dict[str, list[Config]]
    """The runs of each of the experiment's parts; one part, named "", without an experiment."""
    swept: list[str]
    notes: list[str]
    """The cells that were skipped or collapsed, and why."""
    experiment: Experiment | None = None
    hydra: list[str] = field(default_factory=list)
    """Overrides of Hydra's own settings, such as the launcher."""

    @property
    def is_one_run(self) -> bool:
        """One cell was asked for, and no launcher."""
        return len(self.parts) == 1 and not (self.swept or self.hydra)

    @property
    def cause(self) -> str:
        """What makes it more than one run."""
        return ", ".join([*self.swept, *self.hydra]) or "the experiment's parts"

    @cached_property
    def configs(self) -> list[Config]:
        """Every run once, even if several parts hold it."""
        if len(self.parts) == 1:
            return list(*self.parts.values())
        return list({request_of(config): config for part in self.parts.values() for config in part}.values())


def expand(overrides: Iterable[str], sweep: bool = True) -> Grid:
    """Without `sweep`, several values on the command line are an error; an experiment's grid always sweeps."""
    typed = axes(overrides)
    names = typed.get("experiment", [None])
    if len(names) > 1:
        raise ConfigError("Run one experiment at a time: each has a grid of its own.")
    experiment = None if names[0] is None else load_experiment(str(names[0]))
    if experiment:
        typed["experiment"] = [experiment.name]
    parts = {
        name: overlaid(part, typed) for name, part in (experiment.parts if experiment else {"": {}}).items()
    }
    # Narrowed to one cell, it still drops its own settings that this cell has no use for.
    has_grid = experiment is not None and _count(experiment.parts.values()) > 1
    if not (sweep or has_grid):
        refuse_several(typed)
    if (count := _count(parts.values())) > MOST_RUNS:
        raise ConfigError(f"This sweep has {count:,} runs; the limit is {MOST_RUNS:,}. Split it.")

    grid = Grid({}, [], [], experiment)
    for name, part in parts.items():
        grid.hydra += [f"{key}={values[0]}" for key, values in part.items() if is_for_hydra(key)]
        ours = {key: values for key, values in part.items() if not is_for_hydra(key)}
        grid.swept += [key for key, values in ours.items() if len(values) > 1]
        grid.parts[name] = _cells(ours, has_grid or count > 1, grid.notes)
    grid.swept, grid.notes, grid.hydra = (
        list(dict.fromkeys(x)) for x in (grid.swept, grid.notes, grid.hydra)
    )
    if not grid.configs:
        raise nothing_to_run(grid.notes)
    _refuse_unused(typed, grid)
    return grid


def nothing_to_run(reasons: Iterable[str]) -> Refused:
    return Refused("\n".join(["No combination of these settings can run.", *dict.fromkeys(reasons)]))


def varied(config: Config, **settings: Any) -> Config:
    """A cell of a grid, with some settings replaced."""
    return compose_cell(overlaid(single_values(config.overrides), settings), collapse=True)


def compose_cell(asked: Mapping[str, Any], collapse: bool) -> Config:
    if asked.get("resume") is None:
        if (config := compose(asked, collapse)).match == "none":
            return config
        # Imported here, as it builds models.
        from normlab.trainer.matching import matched

        return matched(config)
    # Imported here, as reading a run needs numpy and a misspelt setting should not wait for that.
    from normlab.runs.resume import compose_resumed

    return compose_resumed(asked)


def _count(parts: Iterable[Axes]) -> int:
    return sum(math.prod(map(len, part.values())) for part in parts)


def _combinations(part: Axes) -> Iterator[tuple[Any, ...]]:
    combinations, count = itertools.product(*part.values()), _count([part])
    if count < _MANY_CELLS:
        yield from combinations
        return

    from normlab.progress import Progress, plain_console

    # Not on stdout, where --cfg and `scan --format csv` write their results.
    with closing(Progress(plain_console(stderr=True), every_s=2)) as progress:
        yield from progress.over(combinations, count, "Checking the settings of each run")


@search_path.reading_once()
def _cells(part: Axes, lenient: bool, notes: list[str]) -> list[Config]:
    configs: dict[str, Config] = {}
    repeats = 0
    for values in _combinations(part):
        try:
            config = compose_cell(dict(zip(part, values, strict=True)), collapse=lenient)
        except (Refused, Damaged) as refusal:
            if not lenient:
                raise
            notes.append(f"Skipped: {refusal}")
            continue
        notes += config.notes if lenient else []
        repeats += configs.setdefault(request_of(config), config) is not config
    if repeats:
        notes.append(f"Left out {repeats} combination{'s' * (repeats > 1)} that would repeat another run.")
    return list(configs.values())


def _refuse_unused(typed: Axes, grid: Grid) -> None:
    """A cell may drop a setting that it has no use for, but one that every cell drops is a mistake."""
    used = {key_of(override) for part in grid.parts.values() for c in part for override in c.overrides}
    for key in typed:
        if key not in used and not is_for_hydra(key):
            raise Refused(
                next((note for note in grid.notes if note.startswith(f"{key}=")), f"{key} has no effect.")
            )
