"""Which of a sweep's jobs are still to do, whoever runs them."""

from collections.abc import Callable, Iterable
from pathlib import Path

from normlab.config import Config
from normlab.data import Corpus
from normlab.sweeps.jobs import Job, Swept
from normlab.sweeps.progress import SweepProgress
from normlab.trainer.plan import ENDED, Plan, make_plan

FollowUp = Callable[[Job], Iterable[Config]]
"""Hears of each job whose run has ended, now or earlier, and gives further runs to make."""


class JobQueue:
    def __init__(
        self, configs: Iterable[Config], progress: SweepProgress, follow_up: FollowUp | None = None
    ) -> None:
        self.progress, self._follow_up = progress, follow_up or (lambda job: ())
        self.waiting: list[Job] = []
        """The longest first: one that began last would leave the other cores idle."""
        self._jobs: dict[Path, Job] = {}
        self._ended: list[Job] = []
        self._corpora: dict[str, Corpus] = {}
        self._add(progress.planning(list(configs)))
        self._order()
        progress.begin(list(self._jobs.values()))

    def over(self, job: Job, stopping: bool = False) -> None:
        run = job.run()
        ended = run is not None and run.summary["status"] in ENDED
        if run is None and not stopping:
            job.check()
        if not (ended or job.error or stopping):
            job.error = "It was asked to stop before its last step."
        self.progress.over(job, run)
        if ended and not (job.error or stopping):
            self._ended.append(job)
            self._add(self._follow_up(job))
            self._order()

    def result(self, signal: int | None = None) -> Swept:
        for job in () if signal else self._ended:
            job.check()
        return Swept(list(self._jobs.values()), signal)

    def _add(self, configs: Iterable[Config]) -> None:
        for config in configs:
            job = Job.of(self._plan(config), self.progress.note)
            # Two copies of one text, say, give one run.
            if self._jobs.setdefault(job.path.absolute(), job) is not job:
                continue
            if job.reused:
                self._ended.append(job)
                self._add(self._follow_up(job))
            elif job.error:
                self.progress.note(f"Left out: {job.error}")
            else:
                self.progress.add(job)
                self.waiting.append(job)

    def _plan(self, config: Config) -> Plan:
        """Prepares each text once, and refuses one that is too short before any run begins."""
        text = repr([config.data, config.tokenizer, config.seq_len, config.objective, config.is_foreign])
        plan = make_plan(config, self.progress.note, self._corpora.get(text))
        if text not in self._corpora:
            self._corpora[text], _ = plan.corpus, plan.batches
        return plan

    def _order(self) -> None:
        # Under NCCL a crash ends the command, so a run that crashes each time must not keep the others waiting.
        self.waiting.sort(key=lambda job: (job.crashed_before, -job.work_left))
