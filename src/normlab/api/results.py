"""Results that show themselves: as text at a prompt, and as HTML in a notebook."""

import io
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from normlab import display
from normlab.comparisons import differing_keys, settings_table
from normlab.comparisons.factors import shown
from normlab.comparisons.groups import shown_ending
from normlab.judge.formatting import count, printable
from normlab.judge.record import number
from normlab.report.tables import TextTable, print_table
from normlab.runs import Run

if TYPE_CHECKING:
    import pandas as pd

    from normlab.report.figures import Plot


class Displayed:
    def parts(self) -> Sequence[TextTable | str]:
        """Its tables and sentences, in order."""
        raise NotImplementedError

    def print(self, console: Console) -> None:
        for part in self.parts():
            if isinstance(part, str):
                console.print(Text(printable(part)), soft_wrap=True)
            else:
                print_table(part, console)

    def __repr__(self) -> str:
        self.print(Console(file=(text := io.StringIO()), force_terminal=False, force_jupyter=False))
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return display.block(*map(_html, self.parts()))


def _html(part: TextTable | str) -> str:
    if isinstance(part, str):
        return display.paragraph(part)
    return display.paragraph(part.title, bold=True) + display.table(part.header, part.rows, part.bold)


def as_call(command: str, runs: Iterable[Run]) -> str:
    """A `normlab train` command as Python, if it may name a class that only a notebook or script has."""
    if not any("@" in plugin["target"] for run in runs for plugin in run.summary.get("plugins", {}).values()):
        return command
    words = shlex.split(command)[2:]
    settings = ", ".join(repr(word) for word in words if word != "-m")
    return f"normlab.{'sweep' if '-m' in words else 'train'}({settings})"


class RunList(Displayed, list[Run]):
    """A list of runs, in the order in which they were asked for."""

    def parts(self) -> list[TextTable]:
        keys = differing_keys(self)
        rows = [
            [
                *(shown(settings.get(key)) for key in keys),
                shown_ending(run),
                "-" if (loss := number(run.summary.get("val_loss"))) is None else f"{loss:.3f}",
                run.name,
            ]
            for run, settings in zip(self, settings_table(self), strict=True)
        ]
        return [TextTable(count(len(self), "run"), [*keys, "outcome", "validation loss", "run"], rows)]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each run: the settings that tell them apart, and how it ended."""
        import pandas as pd

        keys, ends = differing_keys(self), ("status", "outcome", "val_loss", "floor_loss")
        return pd.DataFrame(
            [
                [*map(settings.get, keys), *map(run.summary.get, ends), str(run.path)]
                for run, settings in zip(self, settings_table(self), strict=True)
            ],
            columns=[*keys, *ends, "path"],
        )

    def plot(self) -> "Plot":
        """The loss over time beside the gradient by layer. `normlab.report.figures` has other figures."""
        from normlab.report import figures

        return figures.overview(self)
