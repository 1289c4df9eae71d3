"""`normlab.scan`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from normlab.api.calls import Arguments, calling
from normlab.api.results import Displayed
from normlab.config import Config, meaning_of
from normlab.config.overrides import key_of
from normlab.errors import ConfigError
from normlab.judge.formatting import printable
from normlab.progress import plain_console
from normlab.report.tables import TextTable
from normlab.sweeps.grid import Grid, expand

if TYPE_CHECKING:
    import pandas as pd

    from normlab.report.figures import Plot

Found = TypeVar("Found")


class ScanResult(Displayed):
    def __init__(self, frame: "pd.DataFrame") -> None:
        self._frame = frame

    def parts(self) -> list[TextTable | str]:
        from normlab.report import scan as report

        return [report.table(self._frame), report.READING]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each configuration and seed, with every statistic."""
        return self._frame.copy()

    def plot(self) -> "Plot":
        from normlab.report import scan as report

        return report.figure(self._frame)


def scan(*overrides: Arguments, **settings: Any) -> ScanResult:
    """Measure methods and depths at initialisation, without training. It writes no file.

    normlab.scan(placement=["pre", "post"], depth=[6, 48]).plot()
    """
    with calling() as call:
        from normlab.sweeps.scan import scan as measure

        grid = grid_to_scan(call.overrides(*overrides, settings, sweep=True))
        return ScanResult(measured(grid, partial(measure, in_workers=True)))


def measured(grid: Grid, measure: Callable[..., Found]) -> Found:
    """Calls `measure(configs, notify, progress)`, and shows its notes and its progress."""
    errors, said, configs = plain_console(stderr=True), set(), grid.configs

    def note(line: str) -> None:
        if line not in said:
            said.add(line)
            errors.print(printable(line))

    for line in [*grid.notes, *(line for config in configs for line in config.notes)]:
        note(line)
    with errors.status(f"Measuring: 0 of {len(configs)} done") as status:
        return measure(configs, note, lambda done: status.update(f"Measuring: {done} of {len(configs)} done"))


def grid_to_scan(overrides: list[str]) -> Grid:
    for key in (key_of(override).lstrip("+") for override in overrides):
        # A misspelt key gets a better message later.
        known = key.partition(".")[0] in Config.model_fields or key.startswith(("hydra.", "hydra/"))
        if known and "scan" not in meaning_of(key).also_in:
            hint = " -o says where its files go." if key == "out" else ""
            raise ConfigError(f"{key} has no effect on a scan, which trains nothing.{hint}")
    return expand(overrides)
