"""Write the dashboard: one HTML file that holds its scripts, styles and data."""

import os
import time
from collections.abc import Hashable, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from normlab.errors import NormlabError, RunError
from normlab.judge.loading import survey
from normlab.report.payload import payload
from normlab.report.run_data import RunData, rows_for
from normlab.report.run_set import RunSet
from normlab.report.summary import sentences
from normlab.report.tables import comparison_tables
from normlab.runs import Run
from normlab.runs.log_columns import ColumnChoice

_SCRIPTS = ("data", "plots", "table", "map", "curves", "layers", "sweeps", "main")


class Dashboard:
    """The runs in some folders. `refresh` reads again only those that have changed."""

    def __init__(self, folders: Sequence[Path], columns: ColumnChoice | None = None) -> None:
        self._columns = columns
        self.folders = [Path(folder).expanduser() for folder in folders]
        self.runs: list[Run] = []
        self.skipped: list[str] = []
        self._data: dict[Run, RunData] = {}
        self._known: dict[Hashable, RunData] = {}
        self.refresh()

    def refresh(self) -> bool:
        """Look at the folders again, and say whether anything has changed."""
        runs, skipped = survey(*self.folders, columns=self._columns)
        known: dict[Hashable, RunData] = {}
        rows, self._data = rows_for(runs), {}
        for run in runs:
            try:
                stamp = (run.path, rows, repr(run.summary), *(len(table) for table in run.tables))
                known[stamp] = self._data[run] = self._known.get(stamp) or RunData.of(run, rows)
            except Exception as error:
                # A folder may hold anything, or change under our hands. It must not cost the page.
                skipped.append(f"{run.path} cannot be read: {type(error).__name__}: {error}")
        changed = known.keys() != self._known.keys() or skipped != self.skipped
        self.runs, self.skipped, self._known = list(self._data), skipped, known
        return changed

    def write(self, output: Path, reload_every: float | None = None) -> Path:
        """A page that reloads itself may have no runs yet."""
        if not self.runs and not reload_every:
            problem = f"There are no runs in {', '.join(map(str, self.folders))}. `normlab train` makes some."
            raise RunError("\n".join([problem, *(f"Skipped: {note}" for note in self.skipped)]))
        page = self._render(reload_every).encode("utf-8", "backslashreplace")
        # A sweep and a watcher may write the same page at once, so each has a file of its own until it is whole.
        partial = output.with_name(f".{output.name}.{os.getpid()}")
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(page)
                partial.replace(output)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise NormlabError(f"Cannot write {output}: {error.strerror}. Choose another with -o.") from error
        return output

    def _render(self, reload_every: float | None) -> str:
        run_set = RunSet(self.runs)
        comparison = run_set.comparison
        explanations = {run: data.explanation for run, data in self._data.items()}
        adds_to_the_runs = len(comparison.groups) < len(self.runs) or comparison.rates
        # A sweep names each of its runs, which would make a heading of hashes.
        listed = {run.path for run in self.runs} if len(self.runs) > 1 else set()
        homes = list(dict.fromkeys(folder.parent if folder in listed else folder for folder in self.folders))
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        return environment.from_string(_asset("page.html")).render(
            title=", ".join(dict.fromkeys(folder.resolve().name for folder in homes[:3]))
            + ", …" * (len(homes) > 3),
            folders=", ".join(map(str, homes)),
            written=time.strftime("%Y-%m-%d %H:%M:%S"),
            refresh=reload_every,
            sentences=sentences(run_set, explanations),
            cautions=[*comparison.warnings, *comparison.notes],
            skipped=self.skipped,
            tables=comparison_tables(comparison) if adds_to_the_runs else [],
            loss_label=run_set.loss_label.lower(),
            style=_asset("page.css"),
            script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
            plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
            **payload(run_set, self._data, reload_every),
        )


def _asset(name: str) -> str:
    return (files("normlab.report") / "page" / name).read_text(encoding="utf-8")
