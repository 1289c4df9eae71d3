"""`normlab.compare`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from normlab import comparisons
from normlab.api.results import Displayed, RunList, as_call
from normlab.comparisons.factors import shown
from normlab.comparisons.more_seeds import seed_advice
from normlab.errors import RunError
from normlab.judge.loading import load_runs
from normlab.report import tables
from normlab.runs import Run

if TYPE_CHECKING:
    import pandas as pd

    from normlab.report.figures import Plot

RunOrPath = Run | str | os.PathLike[str]


class ComparisonResult(Displayed):
    def __init__(self, runs: Iterable[Run], baseline: Iterable[str] = (), pool_code: bool = False) -> None:
        self.runs, self._baseline, self._pool_code = RunList(runs), list(baseline), pool_code
        self.comparison = comparisons.compare(self.runs, pool_code, self._baseline)

    def parts(self) -> list[tables.TextTable | str]:
        advice, commands = seed_advice(self.comparison)
        return [
            *tables.comparison_tables(self.comparison),
            *tables.remarks(self.comparison),
            *advice,
            *(f"  {as_call(one, self.runs)}" for one in commands),
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each group of seeds, with the columns of `normlab compare --format csv`."""
        import pandas as pd

        header, *rows = tables.comparison_rows(self.comparison)
        return pd.DataFrame(rows, columns=header)

    def to_markdown(self) -> str:
        return tables.to_markdown(self._shared())

    def to_latex(self) -> str:
        from normlab.report.latex import to_latex

        return to_latex(self._shared())

    def plot(self) -> "Plot":
        return self.runs.plot()

    def _shared(self) -> comparisons.Comparison:
        return shared(self.runs, self._pool_code, self._baseline)


def shared(runs: Iterable[Run], pool_code: bool, baseline: list[str]) -> comparisons.Comparison:
    """For a table that others will read: it names no folder or account."""
    from normlab.runs.private import shareable

    return comparisons.compare(list(map(shareable, runs)), pool_code, baseline)


def compare(
    *runs: RunOrPath | Iterable[RunOrPath],
    baseline: str | Iterable[str] | Mapping[str, Any] = (),
    pool_code: bool = False,
) -> ComparisonResult:
    """Average the final loss over seeds, and test which differences are significant.

        normlab.compare(runs, baseline="placement=pre").to_pandas()

    It takes runs, folders and logs, or lists of them; by default results/runs. Without `baseline`, each group is
    held against the best. With `pool_code`, seeds are averaged even if different code trained them.
    """
    found = list(_runs(runs or ["results/runs"]))
    if not found:
        raise RunError("There are no runs to compare. normlab.train and normlab.sweep make some.")
    if isinstance(baseline, Mapping):
        baseline = [
            f"{key.replace('__', '.')}={getattr(value, '__name__', None) or shown(value)}"
            for key, value in baseline.items()
        ]
    return ComparisonResult(found, [baseline] if isinstance(baseline, str) else baseline, pool_code)


def _runs(sources: Iterable[RunOrPath | Iterable[RunOrPath]]) -> Iterator[Run]:
    flat = [
        one
        for source in sources
        for one in ([source] if isinstance(source, Run | str | os.PathLike) else source)
    ]
    yield from (one for one in flat if isinstance(one, Run))
    if paths := [one for one in flat if not isinstance(one, Run)]:
        yield from load_runs(*paths)
