"""Write the dashboard: one HTML file that holds its scripts, styles and data."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from normlab.errors import ConfigError, RunError
from normlab.judge.formatting import count
from normlab.judge.loading import survey
from normlab.report.answers import AblationAnswer, read_ablation
from normlab.report.own_files import save_page
from normlab.report.payload import payload
from normlab.report.run_data import RunData, rows_for
from normlab.report.run_set import RunSet
from normlab.report.summary import sentences
from normlab.runs import Run
from normlab.runs.log_columns import ColumnChoice
from normlab.runs.private import shareable

# They share one scope, in this order.
_SCRIPTS = (
    *("helpers", "data", "state", "filter", "styles", "axes", "plots", "picture", "summary", "answers"),
    *("table", "map", "curves", "depth", "heat", "experts", "sweeps", "frontier", "details", "watch", "main"),
)


@dataclass(frozen=True)
class Watcher:
    """What a page knows of the process that keeps it current."""

    every: float
    """The seconds between two looks."""
    patience: float
    """After so many seconds without a new page, the watcher must have been killed."""
    ended: bool = False


class Dashboard:
    """The runs in some folders. `refresh` reads again only those that have changed."""

    def __init__(
        self, folders: Sequence[Path], columns: ColumnChoice | None = None, baseline: Sequence[str] = ()
    ) -> None:
        self._columns, self._baseline = columns, baseline
        self.folders = [Path(folder).expanduser() for folder in folders]
        self.runs: list[Run] = []
        self.skipped: list[str] = []
        self._data: dict[Run, RunData] = {}
        self._known: dict[Hashable, RunData] = {}
        self._ablations: dict[str, AblationAnswer] = {}
        self.refresh()

    def refresh(self) -> bool:
        """Look at the folders again, and say whether anything has changed."""
        runs, skipped = survey(*self.folders, columns=self._columns)
        known: dict[Hashable, RunData] = {}
        rows, self._data, self.runs = rows_for(runs), {}, []
        for run in runs:
            try:
                stamp = (run.path, rows, repr(run.summary), *(len(table) for table in run.tables))
                shared = shareable(run)
                known[stamp] = self._data[shared] = self._known.get(stamp) or RunData.of(shared, rows)
                self.runs.append(run)
            except Exception as error:
                # A folder may hold anything, or change under our hands. It must not cost the page.
                skipped.append(f"{run.path} cannot be read: {type(error).__name__}: {error}")
        ablations = self._read_ablations(skipped)
        changed = (known.keys(), skipped, ablations) != (self._known.keys(), self.skipped, self._ablations)
        self.skipped, self._known, self._ablations = skipped, known, ablations
        return changed

    def _read_ablations(self, skipped: list[str]) -> dict[str, AblationAnswer]:
        """By their folder's name. `normlab ablate` puts that folder beside its runs."""
        ablations, homes = {}, {run.path.parent for run in self.runs if not run.is_log}
        for path in sorted(path for home in homes for path in home.glob("*/verdict.json")):
            if any(path.resolve().is_relative_to(folder.resolve()) for folder in self.folders):
                try:
                    ablations[path.parent.name] = read_ablation(path)
                except (OSError, ValueError, LookupError, TypeError) as error:
                    skipped.append(f"{path} cannot be read: {type(error).__name__}: {error}")
        return ablations

    def write(self, output: Path, watcher: Watcher | None = None) -> Path:
        """A watched page may have no runs yet."""
        if not self.runs and not watcher:
            problem = f"There are no runs in {', '.join(map(str, self.folders))}. `normlab train` makes some."
            raise RunError("\n".join([problem, *(f"Skipped: {note}" for note in self.skipped)]))
        return save_page(output, self._render(watcher))

    def _render(self, watcher: Watcher | None) -> str:
        try:
            run_set = RunSet(self._data, self._baseline)
        except ConfigError as error:
            if not watcher:
                raise
            # The baseline's runs may be yet to come.
            run_set = RunSet(self._data)
            run_set.comparison.warnings.append(str(error))
        comparison = run_set.comparison
        text = {
            "sentences": sentences(run_set, {run: data.explanation for run, data in self._data.items()}),
            "cautions": [*comparison.warnings, *comparison.notes],
            "skipped": [
                "A folder cannot be read. `normlab report` prints which, and why." for _ in self.skipped
            ],
        }
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        return environment.from_string(_asset("page.html")).render(
            title=_title(run_set),
            size=count(len(run_set.entries), "run"),
            stamp={
                "written": time.strftime("%Y-%m-%d %H:%M:%S"),
                "time": time.time(),
                "watcher": watcher and asdict(watcher),
            },
            text=text,
            style=_asset("page.css"),
            handover=_asset("handover.js"),
            script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
            plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
            **payload(run_set, self._data, text, self._ablations),
        )


def _title(run_set: RunSet) -> str:
    """From what was run, since the page names no folder."""
    runs = [entry.run for entry in run_set.entries]
    names = {str(run.config.get("experiment") or (run.name if len(runs) == 1 else "")) for run in runs}
    return (names.pop() if len(names) == 1 else "") or ", ".join(run_set.keys) or "Runs"


def _asset(name: str) -> str:
    return (files("normlab.report") / "page" / name).read_text(encoding="utf-8")
