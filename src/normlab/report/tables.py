"""A comparison as tables: for the terminal, CSV and Markdown. Users' text stays text in each."""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from normlab.comparisons import ENDINGS, Comparison, Difference, Group, Interval, RateSweep
from normlab.comparisons.factors import shown
from normlab.comparisons.groups import RECOVERED, seed_of
from normlab.comparisons.intervals import CONFIDENCE
from normlab.comparisons.more_seeds import seed_advice, seeds_for_an_interval
from normlab.comparisons.names import Names, display_label, display_names, names_in, typed_label, typed_names
from normlab.comparisons.rates import RATE
from normlab.judge.formatting import count, printable
from normlab.judge.record import number
from normlab.runs import Run
from normlab.runs.units import per_step

if TYPE_CHECKING:
    from rich.console import Console

_METRICS = {"val_loss": "validation loss", "train_loss": "training loss"}


@dataclass(frozen=True)
class TextTable:
    """Plain cells, not yet escaped for any format."""

    title: str
    header: list[str]
    rows: list[list[str]]
    bold: Collection[tuple[int, int]] = ()
    """Cells by row and column."""
    runs: Sequence[Sequence[Run]] = ()
    """The runs that each row is about."""


def comparison_tables(comparison: Comparison, names: Names | None = None) -> list[TextTable]:
    """The groups; then, where there are any, the best rates and the differences.

    With `names` the methods go by their display names, and without by the names of their options.
    """
    return list(named_tables(comparison, names).values())


def named_tables(comparison: Comparison, names: Names | None) -> dict[str, TextTable]:
    makers = {"groups": _groups_table, "rates": _rates_table, "differences": _differences_table}
    return {name: table for name, make in makers.items() if (table := make(comparison, names)).rows}


def _groups_table(comparison: Comparison, names: Names | None) -> TextTable:
    groups, keys = comparison.groups, comparison.keys
    counted = any(group.parameters is not None for group in groups)
    header = [*keys, *["parameters"] * counted, "runs", "outcomes", "loss", "floor"]
    rows = [
        [
            *_cells(group, keys, names),
            *["-" if group.parameters is None else f"{group.parameters:,}"] * counted,
            *(str(len(group.runs)), group.outcomes, _loss(group), _fixed(group.floor)),
        ]
        for group in groups
    ]
    bold = [(at, len(header) - 2) for at, group in enumerate(groups) if group in comparison.best]
    for name, cells in (
        ("bits/byte", [_fixed(_bits_per_byte(group)) for group in groups]),
        ("ms/step", [f"{1e3 * time:,.1f}" if (time := _step_seconds(group)) else "-" for group in groups]),
    ):
        if set(cells) - {"-"}:
            header, rows = [*header, name], [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    title = f"Final {_metric(comparison)}"
    title += f": {describe_intervals(one.loss for one in groups)}" * comparison.has_seeds
    return TextTable(
        title + _bold_means(comparison) * bool(bold), header, rows, bold, [one.runs for one in groups]
    )


def _bits_per_byte(group: Group) -> float | None:
    """The mean over the seeds that have a loss."""
    found = [number(run.summary.get("bits_per_byte")) for run in group.runs if seed_of(run) in group.losses]
    return statistics.fmean(one or 0 for one in found) if found and None not in found else None


def _step_seconds(group: Group) -> float | None:
    found = [seconds for run in group.runs if (seconds := per_step(run).get("seconds"))]
    return statistics.median(found) if found else None


def _rates_table(comparison: Comparison, names: Names | None) -> TextTable:
    sweeps, keys = comparison.rates, [key for key in comparison.keys if key != RATE]
    header = [*keys, "rates", "best lr", "outcomes", "loss", "LR sensitivity"]
    rows = [_rate_row(sweep, keys, names) for sweep in sweeps]
    bold = [
        (at, len(header) - 2) for at, one in enumerate(sweeps) if one.best in comparison.best and sweeps[1:]
    ]
    title = (
        f"Each method's {_metric(comparison)} at its own best rate"
        + ", chosen for each seed by other seeds"
        * any(one.judged.tuned and not one.judged.chose_rate for one in sweeps)
        + f": {describe_intervals(sweep.judged.loss for sweep in sweeps)}"
    )
    runs = [[run for group in sweep.groups for run in group.runs] for sweep in sweeps]
    return TextTable(title + _bold_means(comparison) * bool(bold), header, rows, bold, runs)


def _differences_table(comparison: Comparison, names: Names | None) -> TextTable:
    differences, keys, baseline = comparison.differences, comparison.keys, comparison.baseline
    rows = [
        [
            *_cells(one.group, keys, names),
            other_side(one, names),
            delta_text(one.delta) if one.delta else "-",
            *[f"{one.delta.n} {'paired' if one.paired else 'unpaired'}" if one.delta else "-"]
            * comparison.has_seeds,
            one.words,
        ]
        for one in differences
    ]
    theirs = [run for one in differences for run in one.against.runs]
    against = (
        f"the baseline ({group_label(baseline, theirs, names)})" if baseline else "the best comparable group"
    )
    title = f"Difference in {_metric(comparison)} from {against}"
    title += f": {describe_intervals(one.delta for one in differences)}" * comparison.has_seeds
    kinds = {one.paired for one in differences if one.delta and one.delta.half_width is not None}
    title += ", paired by seed" * (True in kinds) + "; unpaired rows have Welch's interval" * (False in kinds)
    if comparison.comparisons > 1 and comparison.has_seeds:
        title += f", widened by Holm's correction for {count(comparison.comparisons, 'comparison')}"
    header = [*keys, "against", "difference", *["seeds"] * comparison.has_seeds, "verdict"]
    return TextTable(
        f"{title}. A negative difference is better",
        header,
        rows,
        runs=[one.group.runs for one in differences],
    )


def describe_intervals(intervals: Iterable[Interval | None]) -> str:
    """For a caption or a legend, as in "mean ± 95% t interval over 3 seeds"."""
    known = [interval for interval in intervals if interval]
    seeds = sorted({interval.n for interval in known})
    if not seeds or seeds == [1]:
        return "one seed each, so no interval" if seeds else "none is on record"
    span = str(seeds[0]) if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
    if all(interval.half_width is None for interval in known):
        return f"mean over {span} seeds, with no interval because they chose the rate"
    return f"mean ± {CONFIDENCE:.0%} t interval over {span} seeds"


def _metric(comparison: Comparison) -> str:
    return _METRICS[comparison.metric] + " (nats)" * comparison.is_in_nats


def _bold_means(comparison: Comparison) -> str:
    within = f" for each {' and '.join(comparison.best_within)}" if comparison.best_within else ""
    died = any(group.counts["diverged"] and group.losses for group in comparison.groups)
    return (
        f". The best{within} is in bold"
        + "; in choosing it, a diverged seed counts with its initial loss" * died
    )


def remarks(comparison: Comparison) -> list[str]:
    return [
        *(f"Warning: {text}" for text in comparison.warnings),
        *(f"Note: {text}" for text in comparison.notes),
    ]


def print_comparison(comparison: Comparison, console: "Console | None" = None) -> None:
    from rich.console import Console
    from rich.text import Text

    console = console or Console()
    for table in comparison_tables(comparison):
        print_table(table, console)
    for remark in remarks(comparison):
        style = "yellow" if remark.startswith("Warning") else "dim"
        console.print(Text(printable(remark), style), soft_wrap=True)
    lines, to_run = seed_advice(comparison)
    for line in [*lines, *(f"  {one}" for one in to_run)]:
        console.print(Text(printable(line)), soft_wrap=True)


def print_table(table: TextTable, console: "Console") -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in table.header:
        grid.add_column(Text(printable(name)), overflow="fold")
    for at, row in enumerate(table.rows):
        grid.add_row(*(Text(printable(cell), "bold" * ((at, i) in table.bold)) for i, cell in enumerate(row)))
    if not console.is_terminal:
        # A file or a pipe has no edge to fold at.
        grid.width = console.measure(grid, options=console.options.update_width(1 << 16)).maximum
    console.print(Text(printable(table.title), "bold"), soft_wrap=True)
    console.print(grid, crop=False)
    console.print()


def to_markdown(comparison: Comparison) -> str:
    names = display_names(run for group in comparison.groups for run in group.runs)
    blocks = [
        f"**{_markdown(table.title)}**\n\n{markdown_table(table)}"
        for table in comparison_tables(comparison, names)
    ]
    lines, _ = seed_advice(comparison)
    listed = "\n".join(f"- {_markdown(remark)}" for remark in [*remarks(comparison), *lines])
    return "\n\n".join([*blocks, listed]).rstrip() + "\n"


def markdown_table(table: TextTable) -> str:
    rows = [list(map(_markdown, row)) for row in table.rows]
    for row, column in table.bold:
        rows[row][column] = f"**{rows[row][column]}**"
    rows[:0] = [list(map(_markdown, table.header)), ["---"] * len(table.header)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def to_csv(comparison: Comparison) -> str:
    return csv_text(comparison_rows(comparison))


def comparison_rows(comparison: Comparison) -> list[list[Any]]:
    """A header, and one row per group with numbers in full. None is a number that does not exist."""
    differences = {one.group.tuned or one.group: one for one in comparison.differences}
    sweeps = {group: sweep for sweep in comparison.rates for group in sweep.groups}
    header = [*comparison.keys, "runs", *ENDINGS, comparison.metric, "ci95", "n", "floor_loss"]
    header += ["against", "difference", "difference_ci95", "difference_n", "paired", "verdict"]
    header += ["best_lr", "grid_edge", "lr_sensitivity", "parameters", "more_seeds"]
    header += ["learned_after_blow_up", "held_out_loss", "held_out_ci95", "held_out_n", "label"]
    header += ["bits_per_byte", "step_seconds"]
    names = display_names(run for group in comparison.groups for run in group.runs)
    rows = []
    for group in comparison.groups:
        one, sweep = differences.get(group), sweeps.get(group)
        row = [
            *group.settings.values(),
            len(group.runs),
            *group.counts.values(),
            *_parts(group.loss),
            group.floor,
        ]
        row += [one.against.label, *_parts(one.delta), one.paired, one.verdict] if one else [None] * 6
        row += (
            [sweep.best.settings[RATE], sweep.edge, sweep.sensitivity] if sweep and sweep.best else [None] * 3
        )
        row += [group.parameters, one and seeds_for_an_interval(one), group.shown_endings.count(RECOVERED)]
        row += _parts(
            sweep.judged.loss if sweep and group is sweep.best and not sweep.judged.chose_rate else None
        )
        rows.append(
            [
                *row,
                group_label(group.settings, group.runs, names),
                _bits_per_byte(group),
                _step_seconds(group),
            ]
        )
    return [header, *rows]


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_csv(cell) for cell in row] for row in rows)
    return text.getvalue()


def _cells(group: Group, keys: Sequence[str], names: Names | None) -> list[str]:
    own = typed_names(group.runs) if names is None else names_in(group.runs, names)
    return [own.get((key, text := shown(group.settings[key])), text) for key in keys]


def group_label(settings: Mapping[str, Any], runs: Sequence[Run], names: Names | None) -> str:
    if names is None:
        return typed_label(settings, runs)
    return display_label(settings, settings, names_in(runs, names))


def other_side(one: Difference, names: Names | None) -> str:
    theirs = {key: value for key, value in one.against.settings.items() if value != one.group.settings[key]}
    return group_label(theirs, one.against.runs, names) or one.against.label


def _rate_row(sweep: RateSweep, keys: Sequence[str], names: Names | None) -> list[str]:
    best = shown(sweep.best.settings[RATE]) if sweep.best else "-"
    best += f" (edge: {sweep.edge})" if sweep.edge else ""
    loss = _loss(sweep.judged) + " (not held out)" * sweep.judged.chose_rate
    cells = [str(len(sweep.groups)), best, sweep.judged.outcomes, loss, _fixed(sweep.sensitivity)]
    return [*_cells(sweep.judged, keys, names), *cells]


def delta_text(delta: Interval) -> str:
    """With as many digits as it takes to see that the interval excludes zero, if it does."""
    digits = 3
    while delta.excludes_zero and round(abs(delta.mean), digits) <= round(delta.half_width or 0, digits):
        digits += 1
    return f"{delta:+.{digits}f}"


def _loss(group: Group) -> str:
    if not group.loss:
        return "-"
    return f"{group.loss}" + (
        f" ({group.loss.n} of {len(group.runs)})" if group.loss.n < len(group.runs) else ""
    )


def _fixed(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _parts(estimate: Interval | None) -> list[Any]:
    return [estimate.mean, estimate.half_width, estimate.n] if estimate else [None, None, 0]


def _csv(cell: Any) -> Any:
    if cell is None or (isinstance(cell, int | float) and not isinstance(cell, bool)):
        return cell
    text = printable(shown(cell))
    # A spreadsheet would run such text as a formula.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(text: str) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
