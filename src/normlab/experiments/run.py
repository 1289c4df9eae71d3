"""An experiment with a `study` block: tune, run, hold the claims against the runs, and write it up."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from normlab.config import Config, meaning_of, search_path
from normlab.config.experiment import Experiment
from normlab.config.keys import request_of
from normlab.config.overrides import command, key_of, spell
from normlab.errors import ConfigError, Refused
from normlab.experiments.index import write_index
from normlab.experiments.measures import COUNTS, measure_named
from normlab.experiments.readings import Sample
from normlab.experiments.spec import Study
from normlab.experiments.tuning import TuningRun, best_rates, cell_of, search
from normlab.experiments.verdicts import conclude
from normlab.experiments.writeup import CONCLUSION, Exhibits, listed, write_study
from normlab.judge.formatting import count
from normlab.progress import plain_console
from normlab.sweeps import run as sweep
from normlab.sweeps.grid import Grid, expand, varied
from normlab.sweeps.jobs import sweep_name
from normlab.trainer.plan import ranks

Parts = Mapping[str, Sequence[Config]]
_DEFAULT_OUT = Path("results/runs")
_COUNT_BOUNDS = {True: [(0, None), (None, 1)], False: [(0, None), (None, 0)]}


class _Unfinished(Exception):
    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


def run_study(grid: Grid, experiment: Experiment, typed: Sequence[str]) -> int:
    study = read_study(experiment)
    if ranks() > 1:
        raise Refused("A study cannot run under torchrun. Without it, its runs are spread over the GPUs.")
    if study.scan and grid.hydra:
        raise Refused(f"{grid.hydra[0]} has no effect: this study trains nothing, and runs on this machine.")
    changes = _changes(experiment, typed)
    refuse_unknown_cells(
        study, experiment, grid, [text for text in typed if text not in changes] if changes else None
    )
    out = Path(grid.configs[0].out).expanduser()
    root = out.parent if out == _DEFAULT_OUT else out
    # A study run with other settings must not overwrite the study itself.
    variant = f"-{hashlib.sha256(repr(sorted(changes)).encode()).hexdigest()[:8]}" if changes else ""
    folder = root / (experiment.name + variant)
    if not (folder / CONCLUSION).exists() and (theirs := sorted(folder.glob("[!.]*.*"))):
        raise ConfigError(
            f"The study is written into {folder}, which is no study's folder and holds {theirs[0].name}. "
            "Move that away, or choose another out=."
        )
    try:
        samples, evidence = (_scan if study.scan else _train)(study, grid, folder)
    except _Unfinished as unfinished:
        return unfinished.exit_code

    conclusions = [conclude(claim, samples) for claim in study.claims]
    own_text = ["data.path=TEXT"] if _needs_text(experiment) else []
    repeat = command([f"experiment={experiment.name}", *own_text, *changes])
    write_study(folder, experiment.name, repeat, study, conclusions, evidence)
    write_index(root, sorted(search_path.experiments()))
    console = plain_console()
    console.print()
    for conclusion in conclusions:
        console.print(f"{conclusion.claim.claim}: {conclusion.verdict}")
    console.print(f"Study: {folder / 'README.md'}")
    return 0


def read_study(experiment: Experiment) -> Study:
    try:
        study = Study.model_validate(experiment.study)
    except ValidationError as error:
        problems = [f"study.{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()]
        raise ConfigError(f"{experiment.path}: " + "; ".join(problems)) from None
    for check in (check for claim in study.claims for check in claim.checks):
        if check.part is not None:
            search_path.choose("part", check.part, experiment.parts)
        if check.measure in COUNTS and (check.above, check.below) not in _COUNT_BOUNDS[check.minus is None]:
            raise ConfigError(
                f"{experiment.path}: {check.label!r} counts seeds. For all or none of them write `above: 0` or "
                "`below: 1`; with `minus`, `above: 0` or `below: 0`."
            )
        if not study.scan:
            try:
                measure_named(check.measure)
            except ConfigError as error:
                raise ConfigError(f"{experiment.path}: {error}") from None
    for part in study.tune.part_rates if study.tune else ():
        search_path.choose("part", part, experiment.parts)
    return study


def refuse_unknown_cells(
    study: Study, experiment: Experiment, grid: Grid, as_written: list[str] | None
) -> None:
    """A mistyped value would read "not measured" after all the runs. One that the command leaves out is no mistake."""
    grids = [grid, *([expand(as_written)] if as_written else [])]
    cells = [
        (part, config.flat()) for one in grids for part, configs in one.parts.items() for config in configs
    ]
    named = [(f"the figure {name}", one.part, one.where) for name, one in study.figures.items()]
    named += [("the baseline", None, study.baseline or {})]
    for check in (check for claim in study.claims for check in claim.checks):
        named += [(f"the check {check.label!r}", check.part, side) for side in check.sides]
    tuned: dict[str, Sequence[object]] = {}
    if study.tune:
        rates = list(chain(study.tune.rates, *study.tune.part_rates.values()))
        tuned = {"lr": rates, "seed": study.tune.seeds, "stop_dead": [study.tune.stop_dead]}
    for what, part, wanted in named:
        left = [settings for name, settings in cells if part in (None, name)]
        if part is not None:
            search_path.choose("part", part, experiment.parts)
        for key, value in wanted.items():
            if value in tuned.get(key, ()):
                continue
            choices = [settings[key] for settings in left if key in settings]
            if not (left := [settings for settings in left if settings.get(key) == value]):
                known = f"its runs have {key}={listed(choices)}" if choices else f"none of its runs has {key}"
                raise ConfigError(f"{experiment.path}: {what} names {spell(key, value)}, but {known}.")


def _needs_text(experiment: Experiment) -> bool:
    return any(
        part.get("data") == ["local"] and "data.path" not in part for part in experiment.parts.values()
    )


def _changes(experiment: Experiment, typed: Sequence[str]) -> list[str]:
    """The typed overrides that make this another study."""

    def is_harmless(key: str) -> bool:
        elsewhere = meaning_of(key).decides in ("folder", "nothing")
        return "hydra" in key or (elsewhere and (not key.startswith("data.") or _needs_text(experiment)))

    return [text for text in typed if not is_harmless(key_of(text).lstrip("+"))]


def _scan(study: Study, grid: Grid, folder: Path) -> tuple[list[Sample], Exhibits]:
    from normlab.experiments.scanned import Scanned

    sweep.announce(f"{count(len(grid.configs), 'model')} at initialisation.", grid.notes)
    scanned = Scanned(grid.configs, study)
    folder.mkdir(parents=True, exist_ok=True)
    return scanned.samples(), scanned.evidence(folder)


def _train(study: Study, grid: Grid, folder: Path) -> tuple[list[Sample], Exhibits]:
    from normlab.experiments.trained import Trained

    parts: Parts = grid.parts
    tuning: dict[str, list[TuningRun]] = {}
    if study.tune:
        typed_rates = [c.lr for c in grid.configs if "lr" in map(key_of, c.overrides)]
        rates = {name: typed_rates or study.tune.part_rates.get(name, study.tune.rates) for name in parts}
        seeds = study.tune.seeds
        if shared := [c.seed for c in grid.configs if c.seed in seeds]:
            others = [str(seed) for seed in range(1, len(seeds) + 4) if seed not in seeds][:3]
            raise ConfigError(
                f"seed={shared[0]} chooses this study's rates, so its losses would be biased. Use other seeds, "
                f"such as seed={','.join(others)}."
            )
        with search_path.reading_once():
            trials = {
                name: [
                    varied(c, lr=rate, seed=seed, stop_dead=study.tune.stop_dead)
                    for c in {cell_of(c): c for c in part}.values()
                    for rate in sorted(set(rates[name]))
                    for seed in seeds
                ]
                for name, part in parts.items()
            }
        train = partial(_run, grid=grid, purpose="to choose each cell's rate")
        tuning = train(trials) if typed_rates else search(trials, train)
        best = best_rates((trial for part in tuning.values() for trial in part), study.tune.back_off)
        # A cell whose model refused to be built has no rate.
        parts = {
            name: [varied(c, lr=best[cell_of(c)]) for c in part if cell_of(c) in best]
            for name, part in parts.items()
        }
    trained = Trained(_run(parts, grid, "for the verdicts"), tuning)
    sweep.show_results(
        trained.runs(), Path(grid.configs[0].out).expanduser() / f"{sweep_name(grid.configs)}.html"
    )
    folder.mkdir(parents=True, exist_ok=True)
    return trained.samples(), trained.evidence(study, folder)


def _run(parts: Parts, grid: Grid, purpose: str) -> dict[str, list[TuningRun]]:
    configs = {request_of(config): config for part in parts.values() for config in part}
    sweep.announce(f"{count(len(configs), 'run')} {purpose}.", grid.notes)
    swept = sweep.run_configs(list(configs.values()), grid.hydra, sweep_name(grid.configs), grid.notes)
    if exit_code := sweep.conclude(swept):
        raise _Unfinished(exit_code)
    runs = {request_of(job.config): run for job in swept.jobs if (run := job.run())}
    return {
        name: [(configs[key], runs[key]) for key in dict.fromkeys(map(request_of, part)) if key in runs]
        for name, part in parts.items()
    }
