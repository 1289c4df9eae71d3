"""`normlab.ablate`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from normlab.ablations import verdict, write_up
from normlab.ablations.cost import stages
from normlab.ablations.design import design_of
from normlab.ablations.stopping import LOOKS
from normlab.ablations.trials import config_of
from normlab.api.calls import Arguments, calling, raise_if_unfinished
from normlab.api.results import Displayed
from normlab.config.overrides import key_of
from normlab.errors import ConfigError
from normlab.judge.formatting import count
from normlab.report.tables import TextTable

if TYPE_CHECKING:
    import pandas as pd

    from normlab.ablations.runner import Runner
    from normlab.report.figures import Plot

_WHERE = ("out", "jobs", "threads", "device", "logger")


class AblationPlan(Displayed):
    """`runs` are left to train if the answer is plain, and take about `core_minutes`."""

    def __init__(self, runner: "Runner") -> None:
        design = runner.design
        self._cost = stages(design, runner)
        self.runs = sum(one.runs - one.finished for one in self._cost)
        self.core_minutes = sum(one.core_minutes for one in self._cost)
        self._sentences = [
            f"{design.name} against {write_up.set_up(design)}.",
            f"The text is {runner.corpus.source}.",
            *config_of(design.change).notes,
            *design.notes,
            *_repeats(runner),
        ]

    def parts(self) -> list[TextTable | str]:
        rows = [[one.name, str(one.runs), str(one.finished), f"{one.core_minutes:.1f}"] for one in self._cost]
        time = count(math.ceil(self.core_minutes), "minute")
        title = f"If the answer is plain: {count(self.runs, 'run')} to train, about {time} of one CPU core"
        return [
            *self._sentences,
            "",
            TextTable(title, ["stage", "runs", "finished", "core-minutes left"], rows),
            f"A best rate further off, a close call (up to {LOOKS[-1]} seeds) or the controls can double or "
            "triple that.",
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"runs": self.runs, "core_minutes": self.core_minutes, "stages": list(map(asdict, self._cost))}


class AblationResult(Displayed):
    """`difference` is the change's loss minus the baseline's, and `interval` its 95% interval."""

    def __init__(self, found: verdict.Ablation, page: Path) -> None:
        # Worked out now, since the options that the call was given end with it.
        self._found, self.page, self._answer = found, page, write_up.as_json(found)
        self._parts: list[TextTable | str] = [
            write_up.table(found),
            write_up.headline(found),
            *write_up.sentences(found),
        ]
        self.verdict: str = found.verdict
        self.difference: float | None = self._answer["difference"]
        self.interval: list[float] | None = self._answer["interval"]

    def parts(self) -> list[TextTable | str]:
        return self._parts

    def to_dict(self) -> dict[str, Any]:
        """What `normlab ablate --format json` prints."""
        return self._answer | {"page": str(self.page)}

    def to_pandas(self) -> "pd.DataFrame":
        """A row for the main comparison, and one for each check."""
        import pandas as pd

        main: dict[str, Any] = self._answer | {
            "name": write_up.MAIN,
            "settings": "",
            "result": self._found.as_set_up,
        }
        return pd.DataFrame(
            {
                **{key: one[key] for key in ("name", "settings", "result", "difference", "seeds")},
                **dict(zip(("low", "high"), one["interval"] or (None, None), strict=True)),
                **{f"{side}_lr": rate for side, rate in one["rates"].items()},
            }
            for one in (main, *self._answer["checks"])
        )

    def plot(self) -> "Plot":
        from normlab.ablations.figure import figure

        return figure(self._found, write_up.MAIN)


@overload
def ablate(*change: Arguments, on: Arguments = (), plan: Literal[True], **settings: Any) -> AblationPlan: ...


@overload
def ablate(
    *change: Arguments, on: Arguments = (), plan: Literal[False] = False, **settings: Any
) -> AblationResult: ...


def ablate(
    *change: Arguments, on: Arguments = (), plan: bool = False, **settings: Any
) -> AblationPlan | AblationResult:
    """Say whether a change is better, worse or a tie, with each side at its own best rate and on paired seeds.

        normlab.ablate(norm=MyNorm, on={"depth": 24}).verdict

    The other arguments are the change, and `on` holds the settings of both sides. With `plan` it returns the
    cost and trains nothing.
    """
    with calling() as call:
        from normlab.ablations.runner import Unfinished
        from normlab.sweeps.progress import leader_console

        typed, shared = call.overrides(*change, settings), call.overrides(on)
        # These say where the runs go and how they execute, so they can only be meant for both sides.
        shared += [one for one in typed if key_of(one) in _WHERE]
        if not (typed := [one for one in typed if key_of(one) not in _WHERE]):
            raise ConfigError('Name a change to judge, as in normlab.ablate(placement="deep").')
        runner, cost = plan_change(typed, shared)
        if plan:
            return cost
        cost.print(leader_console())
        try:
            return judge_change(runner)
        except Unfinished as unfinished:
            raise_if_unfinished(unfinished.exit_code)
            raise


def plan_change(change: Sequence[str], on: Sequence[str]) -> tuple["Runner", AblationPlan]:
    from normlab.ablations.runner import Runner

    runner = Runner(design_of(change, on))
    return runner, AblationPlan(runner)


def judge_change(runner: "Runner") -> AblationResult:
    """Trains what is missing, and writes the page."""
    from normlab.sweeps.progress import leader_console

    console, design = leader_console(), runner.design
    found = verdict.ablate(
        design, runner.train, runner.passes > 1, lambda stage: console.print(f"\n{stage}", style="bold")
    )
    found.notes += [f"The text is {runner.corpus.source}.", *_repeats(runner)]
    folder = Path(config_of(design.baseline).out).expanduser() / runner.name
    return AblationResult(found, write_up.write(found, folder))


def _repeats(runner: "Runner") -> list[str]:
    if runner.passes <= 1:
        return []
    return [
        f"Each run reads its text {runner.passes:.1f} times, so a verdict must also hold on the training loss."
    ]
