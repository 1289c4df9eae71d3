"""The evidence of a study that trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from normlab.comparisons import compare
from normlab.comparisons.factors import shown
from normlab.comparisons.rates import edge_of
from normlab.config import Config
from normlab.errors import RunError
from normlab.experiments.cells import RATES_THAT_LEARNED, learned_by_rate, loss_cell, range_cell, rate_cell
from normlab.experiments.measures import measure_named
from normlab.experiments.ranking import leaderboard
from normlab.experiments.readings import Sample
from normlab.experiments.spec import Drawing, Study
from normlab.experiments.tuning import TuningRun, cell_of, scores_by_cell
from normlab.experiments.writeup import Exhibits, listed
from normlab.report import figures, tables
from normlab.runs import Run
from normlab.sweeps.best_rate import Score, leading_rate

_STATED = (
    "size",
    "width",
    "depth",
    "init",
    "optimizer",
    "steps",
    "batch_size",
    "seq_len",
    "objective",
    "stop_dead",
    "seed",
)


@dataclass(frozen=True)
class Trained:
    """The runs of each part: those that the checks read, and those that chose their rates."""

    final: Mapping[str, Sequence[TuningRun]]
    tuning: Mapping[str, Sequence[TuningRun]]

    def samples(self) -> list[Sample]:
        tuning = [trial for trials in self.tuning.values() for trial in trials]
        tried, seeds = scores_by_cell(tuning), len({config.seed for config, _ in tuning})
        return [
            _sample(part, config, run, tried.get(cell_of(config), {}), seeds)
            for part, trials in self.final.items()
            for config, run in trials
        ]

    def runs(self, tuning: bool = False, part: str | None = None) -> list[Run]:
        parts = self.tuning if tuning else self.final
        chosen = [run for name, trials in parts.items() if part in (None, name) for _, run in trials]
        return list({run.path: run for run in chosen}.values())

    def evidence(self, study: Study, folder: Path) -> Exhibits:
        """Also saves the figures and the CSV tables in `folder`."""
        sections = ["## Figures"] * bool(study.figures)
        sections += [self._draw(drawing, folder / name) for name, drawing in study.figures.items()]
        sections += [
            "## Tables",
            "Each loss is the mean over the seeds, ± its 95% interval. The floor is the loss of the best "
            "prediction from a position's own token, which needs no layers.",
        ]
        if study.ranking:
            final, tuning = (
                [one for part in parts.values() for one in part] for parts in (self.final, self.tuning)
            )
            sections.append(leaderboard(final, tuning, study.baseline, folder))
        else:
            sections += [f"### {part}\n\n" * bool(part) + self._table(part) for part in self.final]
        (folder / "table.csv").write_text(tables.to_csv(compare(self.runs())), encoding="utf-8")
        if study.tune:
            (folder / "tuning.csv").write_text(
                tables.to_csv(compare(self.runs(tuning=True))), encoding="utf-8"
            )
        return Exhibits(self._conditions(study), sections)

    def _draw(self, drawing: Drawing, stem: Path) -> str:
        runs = self.runs(drawing.tuning, drawing.part)
        runs = [
            run for run in runs if all(run.config.get(key) == value for key, value in drawing.where.items())
        ]
        try:
            plot = getattr(figures, drawing.kind)(runs, **drawing.options)
        except RunError as error:
            # Overrides may have taken away what this figure shows.
            return f"The figure {stem.name} is not drawn. {error}"
        plot.save(stem, formats=("png", "csv"))
        caption = drawing.caption.strip()
        if stopped := sum(run.summary["status"] == "stopped" for run in runs):
            caption += f" Stopped early as dead: {stopped} of the {len(runs)} runs."
        return f"![{stem.name}]({stem.name}.png)\n\n{caption}"

    def _table(self, part: str) -> str:
        comparison = compare(self.runs(part=part))
        configs = {run.path: config for config, run in self.final[part]}
        keys = [key for key in comparison.keys if key != "lr"]
        rows, lucky, tried = [], [], scores_by_cell(self.tuning.get(part, []))
        for group in comparison.groups:
            config = configs[group.runs[0].path]
            learned_at = learned_by_rate(tried.get(cell_of(config), {}))
            row = [
                *(shown(group.settings[key]) for key in keys),
                rate_cell(config, learned_at),
                group.outcomes,
            ]
            rows.append(
                [*row, loss_cell(group), f"{group.floor:.3f}", *[range_cell(learned_at)] * bool(tried)]
            )
            if learned_at.get(config.lr) and group.counts["learned"] < len(group.runs):
                lucky.append(group.label)
        header = [*keys, "lr", "outcomes", "validation loss", "floor", *[RATES_THAT_LEARNED] * bool(tried)]
        table = tables.markdown_table(tables.TextTable("", header, rows))
        if lucky:
            table += (
                f"\n\nThese models learned at their chosen rate in tuning, but not on every later seed: "
                f"{'; '.join(lucky)}. Another rate might change their verdicts."
            )
        return table

    def _conditions(self, study: Study) -> dict[str, str]:
        runs = self.runs()
        conditions = {key: listed(run.config[key] for run in runs) for key in _STATED}
        tuning = self.runs(tuning=True)
        if study.tune:
            tried = {
                part: listed(sorted(config.lr for config, _ in trials))
                for part, trials in self.tuning.items()
            }
            rates = "; ".join(f"{rates} in {part}" for part, rates in tried.items())
            if len(set(tried.values())) == 1:
                rates = f"{next(iter(tried.values()))}, for every cell"
            seeds = f"seed{'s' * (len(study.tune.seeds) > 1)} {listed(study.tune.seeds)}"
            conditions["rates tried"] = f"{rates}, on {seeds}"
            conditions["rates tried"] += ", stopping dead runs early" * study.tune.stop_dead
            if study.tune.back_off:
                conditions["rate chosen"] = (
                    "the best, or the next lower one if the next higher one failed and the lower costs at most "
                    f"{study.tune.back_off:g} nats"
                )
        conditions["runs"] = str(len({run.path for run in runs + tuning}))
        for key in ("data_hash", "code_hash"):
            conditions[key] = listed(run.summary[key] for run in runs)
        for key in ("hardware", "threads", "python", "torch"):
            conditions[key] = listed(run.summary["environment"].get(key) for run in runs)
        return conditions


def _sample(part: str, config: Config, run: Run, tried: dict[float, Score], tuning_seeds: int) -> Sample:
    return Sample(
        part,
        config.flat(),
        lambda name: measure_named(name).of(run, config),
        _early_ending(run),
        learned=run.summary["outcome"] == "learned",
        edge=edge_of(leading_rate(tried), list(tried)) if tried else None,
        tuning_seeds=tuning_seeds,
    )


def _early_ending(run: Run) -> str:
    if run.summary["outcome"] == "diverged":
        return "diverged"
    return "stopped as dead" if run.summary["status"] == "stopped" else ""
