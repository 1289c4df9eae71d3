"""Trials as ordinary runs. A run that has ended is found again, whichever command trained it."""

from collections.abc import Sequence
from functools import cached_property

from normlab.ablations.design import Design
from normlab.ablations.trials import Trial, TrialResult, config_of
from normlab.config import search_path
from normlab.config.keys import request_of
from normlab.data import Corpus, load_corpus
from normlab.errors import Refused
from normlab.runs import Run
from normlab.sweeps import run as sweep
from normlab.sweeps.jobs import Job, sweep_name
from normlab.sweeps.progress import leader_console
from normlab.trainer.plan import make_plan, ranks


class Unfinished(Exception):
    """A run crashed or was interrupted, and the user has been told."""

    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class Runner:
    def __init__(self, design: Design) -> None:
        if ranks() > 1:
            raise Refused(
                "ablate does not run under torchrun. Without it, each GPU trains one run at a time."
            )
        self.design, self._sides = design, [config_of(design.change), config_of(design.baseline)]
        self._results: dict[Trial, TrialResult] = {}
        self.name = sweep_name(self._sides, "ablate")

    @cached_property
    def corpus(self) -> Corpus:
        return load_corpus(self._sides[1], leader_console().print)

    @property
    def passes(self) -> float:
        """How many times a run of the main comparison reads the training text."""
        tokens = max(config.steps * config.batch_size * config.seq_len for config in self._sides)
        return tokens / self.corpus.train.size

    def finished(self, trial: Trial) -> TrialResult | None:
        """Trains nothing."""
        job = Job.of(make_plan(trial.config(), lambda note: None, self.corpus), lambda note: None)
        return TrialResult.of(Run(job.path)) if job.reused else None

    @search_path.reading_once()
    def train(self, trials: Sequence[Trial]) -> list[TrialResult]:
        for trial in trials:
            if trial not in self._results and (result := self.finished(trial)):
                self._results[trial] = result
        if configs := {trial: trial.config() for trial in trials if trial not in self._results}:
            notes = [note for config in configs.values() for note in config.notes]
            if len(rates := {trial.rate for trial in configs}) == 1:
                # The progress names only the settings in which its runs differ.
                leader_console().print(f"At lr={rates.pop():g}:")
            swept = sweep.run_configs(list(configs.values()), self.design.hydra, self.name, notes)
            if refused := next((job for job in swept.jobs if job.refused), None):
                raise Refused(refused.error)
            if exit_code := sweep.conclude(swept):
                raise Unfinished(exit_code)
            paths = {request_of(job.config): job.path for job in swept.jobs}
            self._results |= {
                trial: TrialResult.of(Run(paths[request_of(c)])) for trial, c in configs.items()
            }
        return [self._results[trial] for trial in trials]
