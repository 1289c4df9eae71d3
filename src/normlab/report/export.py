"""Write every figure that the runs allow as PDF, PNG and CSV, and the tables as LaTeX and CSV."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from normlab.errors import RunError
from normlab.report import figures, latex, tables
from normlab.report.figures.canvas import cell, save_rows
from normlab.report.own_files import OwnFiles
from normlab.report.run_set import Entry, RunSet
from normlab.report.tables import TextTable
from normlab.runs import Run

_MOST_HEAT_MAPS = 24
_MOST_LINES_IN_OVERVIEW = 16


def export(
    runs: Sequence[Run], folder: Path, statistics: Sequence[str] = (), baseline: Sequence[str] = ()
) -> Iterator[Path]:
    """Yields the files that it writes. `statistics` are per-layer columns to draw besides the gradient."""
    files = OwnFiles(folder, ".normlab-export.json", "--export")
    run_set = RunSet(runs, baseline)
    yield from files.write(lambda scratch: _write(run_set, scratch, statistics), remove_stale=True)


def _write(run_set: RunSet, folder: Path, statistics: Sequence[str]) -> Iterator[Path]:
    yield from _tables(run_set, folder)
    for name, draw in _figures(run_set, statistics):
        try:
            plot = draw()
        except RunError:
            # These runs have nothing for this figure: no rate was swept, say.
            continue
        yield from plot.save(folder / name)


def _figures(run_set: RunSet, statistics: Sequence[str]) -> Iterator[tuple[str, Callable[[], figures.Plot]]]:
    if len(run_set.by(run_set.swept)) <= _MOST_LINES_IN_OVERVIEW:
        yield "overview", partial(figures.overview, run_set)
    yield "stability_map", partial(figures.stability_map, run_set)
    yield "loss", partial(figures.over_time, run_set, "loss")
    yield "loss_minus_floor", partial(figures.over_time, run_set, "gap")
    yield "grad_norm", partial(figures.over_time, run_set, "grad_norm")
    yield "gradient_by_depth_start", partial(figures.against_depth, run_set, step=1)
    yield "gradient_by_depth_end", partial(figures.against_depth, run_set)
    yield "loss_by_lr", partial(figures.loss_against, run_set, "lr")
    yield "loss_by_depth", partial(figures.loss_against, run_set, "depth")
    yield "loss_by_width", partial(figures.loss_against, run_set, "width")
    for scale in ("depth", "width") if {"lr"} < set(run_set.swept) else ():
        yield f"loss_by_{scale}_at_best_lr", partial(figures.loss_against, run_set, scale, best_rate=True)
        yield f"loss_by_lr_for_each_{scale}", partial(figures.loss_against, run_set, "lr", lines=scale)
    yield "frontier", partial(figures.frontier, run_set)
    pages = [slice(at, at + _MOST_HEAT_MAPS) for at in range(0, len(run_set.entries), _MOST_HEAT_MAPS)]
    for name in dict.fromkeys(["grad_norm", *statistics]):
        stem = Path(name).name
        if name != "grad_norm":
            yield f"{stem}_by_depth", partial(figures.against_depth, run_set, [name])
            yield f"{stem}_over_time", partial(figures.over_time, run_set, name)
        for number, page in enumerate(pages, 1):
            suffix = f"_{number}" if len(pages) > 1 else ""
            yield f"{stem}_heat_map{suffix}", partial(figures.heat_maps, run_set, name, page)


def _tables(run_set: RunSet, folder: Path) -> Iterator[Path]:
    def findings(entry: Entry) -> str:
        return ", ".join(
            f"{found['kind']} at step {found['step']}" for found in entry.run.summary["findings"]
        )

    rows = [
        cell(entry, run_set.keys)
        | {
            "outcome": entry.ending,
            run_set.comparison.metric: entry.loss,
            "floor_loss": entry.floor,
            "steps_done": entry.run.last_step,
            "findings": findings(entry),
            "folder": str(entry.run.path),
        }
        for entry in run_set.entries
    ]
    save_rows(rows, folder / "runs.csv")
    yield folder / "runs.csv"
    cells = [
        [
            *(entry.names.get(setting, setting[1]) for setting in cell(entry, run_set.keys).items()),
            entry.ending,
            "-" if entry.loss is None else f"{entry.loss:.3f}",
            "-" if entry.loss is None or entry.floor is None else f"{entry.loss - entry.floor:+.3f}",
            findings(entry),
        ]
        for entry in run_set.entries
    ]
    header = [*(run_set.keys or ["run"]), "outcome", "loss", "minus floor", "findings"]
    for name, text in {
        "runs.tex": latex.latex_table(
            TextTable(f"Each run, with its {run_set.loss_label.lower()}{run_set.unit}", header, cells)
        )
        + "\n",
        "comparison.tex": latex.to_latex(run_set.comparison),
        "comparison.csv": tables.to_csv(run_set.comparison),
    }.items():
        (folder / name).write_text(text, encoding="utf-8")
        yield folder / name
