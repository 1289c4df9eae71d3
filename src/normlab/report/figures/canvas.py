"""What the printed figures share: style, panels, legends and saving."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from normlab.errors import RunError
from normlab.report.palette import INK
from normlab.report.run_set import Entry, RunSet
from normlab.report.summary import outcome_counts
from normlab.report.tables import csv_text
from normlab.runs import Run

Rows = list[dict[str, Any]]
Runs = Iterable[Run] | RunSet

SOFT = "#586272"
_DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)), (0, (3, 1.5, 1, 1.5, 1, 1.5)))
_COLOURS_TOLD_APART = 8
_WIDE_FONTS = ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")
_MISSING_GLYPH = r"Glyph (\d+) .*missing"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": SOFT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "text.usetex": False,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}


@contextmanager
def style() -> Iterator[None]:
    """Also a decorator. It changes nothing for a user's own figures."""
    installed = set(font_manager.get_font_names())
    families = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    with mpl.rc_context({**_STYLE, "font.family": families}), warnings.catch_warnings():
        # Measuring a legend warns of each missing letter. `Plot.save` names them all, once.
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        yield


@contextmanager
def _naming_missing_letters() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH)
        yield
    letters = set()
    for one in caught:
        if found := re.match(_MISSING_GLYPH, str(one.message)):
            letters.add(chr(int(found[1])))
        else:
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
    if letters:
        warnings.warn(
            f"The figures' fonts lack {' '.join(sorted(letters))}, which are drawn as boxes. Use another name; "
            f"for Chinese, Japanese or Korean, install {_WIDE_FONTS[0]} and clear matplotlib's font cache.",
            stacklevel=4,
        )


@dataclass(frozen=True)
class Plot:
    figure: Figure
    rows: Rows
    """The numbers that are drawn."""

    def save(self, stem: str | Path, formats: Sequence[str] = ("pdf", "png", "csv")) -> list[Path]:
        """Write STEM.pdf, STEM.png and STEM.csv. The same runs give the same bytes."""
        stem = Path(stem)
        stem.parent.mkdir(parents=True, exist_ok=True)
        paths = [stem.with_name(f"{stem.name}.{suffix}") for suffix in formats]
        for path in paths:
            if path.suffix == ".csv":
                save_rows(self.rows, path)
            else:
                with style(), _naming_missing_letters():
                    undated = {"CreationDate": None} if path.suffix == ".pdf" else None
                    self.figure.savefig(path, dpi=200, metadata=undated)
                # Laying out is the slow part, and once serves every format.
                self.figure.set_layout_engine("none")
        return paths

    def __repr__(self) -> str:
        return f"Plot({len(self.figure.axes)} axes, {len(self.rows)} rows)"

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Twice as fine as it is shown, for sharp screens."""
        with style(), _naming_missing_letters():
            self.figure.savefig(picture := io.BytesIO(), format="png", dpi=200)
        return picture.getvalue(), {"width": round(100 * self.figure.get_figwidth())}


def save_rows(rows: Rows, path: Path) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    path.write_text(csv_text([header, *([row.get(key) for key in header] for row in rows)]), encoding="utf-8")


def run_set_of(runs: Runs) -> RunSet:
    run_set = runs if isinstance(runs, RunSet) else RunSet(runs)
    if not run_set.entries:
        raise RunError("There are no runs to draw.")
    return run_set


def plain(text: str) -> str:
    """Users' text for a label, where dollars would start a formula."""
    return text.replace("$", r"\$")


def wrapped(text: str, letters: int) -> str:
    """`plain`, in lines of at most so many letters."""
    return plain(textwrap.fill(text, letters, break_on_hyphens=False))


def extent(labels: Sequence[str]) -> tuple[int, int]:
    """The most letters in a line, and the most lines."""
    lines = [label.split("\n") for label in labels]
    return max(len(line) for one in lines for line in one), max(map(len, lines))


def cell(entry: Entry, keys: Iterable[str]) -> dict[str, Any]:
    """The columns that name a run or a group in a CSV."""
    return {key: entry.settings[key] for key in keys} or {"run": entry.run.name}


def panels(count: int, across: int = 4, **share: Any) -> tuple[Figure, list[Axes]]:
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    width, height = (5.2, 3.3) if count == 1 else (3.7, 2.9) if across <= 2 else (2.8, 2.5)
    figure = Figure((width * across, height * down + 0.3), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **share).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def split(run_set: RunSet, key: str | None, entries: list[Entry]) -> list[tuple[str, list[Entry]]]:
    """A title and its entries for each panel."""
    keys = [key] if key else []
    return [(wrapped(part[0].title(keys), 32), part) for part in run_set.by(keys, entries)]


def label_axes(axes: Axes, x: str, y: str, log: bool) -> None:
    place = axes.get_subplotspec()
    axes.set_xlabel(x)
    if not axes.get_shared_y_axes().get_siblings(axes)[1:] or (place and place.is_first_col()):
        axes.set_ylabel(y)
    if log:
        axes.set_yscale("log", nonpositive="mask")
        axes.tick_params("y", which="minor", length=0)


def log_ticks(axes: Axes, values: Sequence[float], **look: Any) -> None:
    """A logarithmic x axis with ticks at these values alone."""
    axes.set_xscale("log")
    axes.set_xticks(values, [f"{value:g}" for value in values], **look)
    axes.set_xticks([], minor=True)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


class Styles:
    """The colour follows the method. The dash tells apart what colour, panel and x axis do not."""

    def __init__(
        self,
        run_set: RunSet,
        panel_key: str | None = None,
        x_key: str | None = None,
        unstyled: Sequence[str] = (),
    ) -> None:
        self._run_set, self._x_key = run_set, x_key
        self._keys = run_set.distinguishing(
            (key for key in run_set.swept if key not in unstyled), [run_set.colour_key, panel_key, x_key]
        )
        self._drawn: set[Entry] = set()
        self.extra: dict[str, Line2D] = {}
        """More for the legend, such as the floor."""
        self.notes: list[str] = []
        """What the bars and bands are. They go under the panels, as they would crowd the legend."""
        if len(run_set.by(self._keys)) > len(_DASHES):
            self.extra[f"a line for each {', '.join(self._keys)}"] = Line2D([], [], color=SOFT)
            self._keys = []
        self._variants = [part[0].describe(self._keys) for part in run_set.by(self._keys)]

    def line(self, entry: Entry) -> dict[str, Any]:
        self._drawn.add(entry)
        key, dash = self._run_set.colour_key, self._variants.index(entry.describe(self._keys))
        if key and not self._keys and len(self._run_set.values[key]) > _COLOURS_TOLD_APART:
            dash = self._run_set.values[key].index(entry.settings[key]) % 3
        colour = self._run_set.colour_across(self._x_key, entry) if self._x_key else entry.colour
        return {"color": colour, "linestyle": _DASHES[dash]}

    def floors(self, axes: Axes, floors: Iterable[float | None]) -> None:
        for floor in sorted({round(floor, 3) for floor in floors if floor is not None}):
            line = axes.axhline(floor, color=INK, linewidth=0.8, linestyle=(0, (1, 2)), zorder=3)
            self.extra["no-context floor"] = line

    def mark(
        self, axes: Axes, x: Any, y: Any, entry: Entry, marker: str, meaning: str, size: float = 6
    ) -> None:
        """With None for `y` the mark sits on the top edge, where it is not read as a value."""
        look: dict[str, Any] = {
            "markersize": size,
            "marker": marker,
            "linestyle": "",
            "markeredgecolor": INK,
            "markeredgewidth": 0.7 if size >= 6 else 0.1,
        }
        place: dict[str, Any] = {"color": self.line(entry)["color"], "zorder": 4, "clip_on": False}
        if y is None:
            y, place["transform"] = 1, axes.get_xaxis_transform()
        axes.plot(x, y, **place, **look)
        self.extra[meaning] = Line2D([], [], color="white", **look)

    def zeros(self, axes: Axes, x: Any, entry: Entry) -> None:
        """Marks on the bottom edge, since a log axis has no place for them."""
        if len(x):
            look: dict[str, Any] = {"marker": "o", "markersize": 3, "linestyle": "", "clip_on": False}
            colour = self.line(entry)["color"]
            axes.plot(x, [0] * len(x), color=colour, transform=axes.get_xaxis_transform(), **look)
            self.extra["on the bottom edge: exactly 0"] = Line2D([], [], color=SOFT, **look)

    def legend(self, figure: Figure) -> None:
        """Of the lines that were drawn."""
        drawn = list(self._drawn)
        run_set, key, handles = self._run_set, self._run_set.colour_key, {}
        for first, *others in run_set.by([key]) if key and key != self._x_key else []:
            if {first, *others}.isdisjoint(drawn):
                continue
            text = first.title(run_set.colour_keys)
            if len(run_set.by(run_set.swept, [first, *others])) == 1:
                text += f" ({outcome_counts([first, *others]) if others else first.ending})"
            handles[text] = Line2D([], [], **self.line(first))
            if self._keys:
                handles[text].set_linestyle("-")
        for first, *_ in run_set.by(self._keys, drawn) if self._keys else []:
            handles[first.title(self._keys)] = Line2D(
                [], [], color=SOFT, linestyle=self.line(first)["linestyle"]
            )
        if notes := textwrap.wrap(" ".join(dict.fromkeys(self.notes)), int(16 * figure.get_figwidth())):
            figure.supxlabel("\n".join(notes), size=8, color=SOFT)
            figure.set_figheight(figure.get_figheight() + 0.16 * len(notes))
        if handles := handles | self.extra:
            _add_legend(figure, handles)


def _add_legend(figure: Figure, handles: dict[str, Line2D]) -> None:
    """In as few rows as fit the figure's width."""
    labels = [wrapped(label, int(12 * figure.get_figwidth())) for label in handles]
    for columns in dict.fromkeys(math.ceil(len(labels) / rows) for rows in range(1, len(labels) + 1)):
        legend = figure.legend(
            handles.values(), labels, loc="outside upper center", ncols=columns, columnspacing=1.4
        )
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    # The panels leave room for two rows; more would squeeze them.
    rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + 0.19 * max(0, rows - 2))
