"""`normlab report DIR...`: the dashboard of some runs, and its figures for print."""

import argparse
import itertools
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from normlab.cli.compare import add_baseline
from normlab.cli.log_flags import add_log_flags, chosen_columns
from normlab.cli.warnings import printed_once
from normlab.errors import NormlabError

if TYPE_CHECKING:
    from normlab.report.dashboard import Dashboard, Watcher

_WATCH_EVERY_S = 10.0
# A watcher shares the machine with the sweep that it watches.
_IDLE_PER_BUSY = 4
# The page is written at every so many looks although nothing has changed, so that it can tell a killed watcher.
_LOOKS_PER_WRITE = 6


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    if arguments.output and arguments.output.suffix.lower() not in (".html", ".htm"):
        raise NormlabError(f"-o takes a file that ends in .html, not {arguments.output}.")

    from normlab.judge.formatting import printable
    from normlab.report.dashboard import Dashboard
    from normlab.report.own_files import refuse_other_page

    dashboard = Dashboard(arguments.folders, chosen_columns(arguments), arguments.baseline)
    output = (arguments.output or _default_folder(dashboard) / "report.html").expanduser()
    refuse_other_page(output)
    recorded = sorted({name for run in dashboard.runs for name in run.layer_columns})
    if dashboard.runs and (unknown := [name for name in arguments.statistic if name not in recorded]):
        choices = ", ".join(recorded) or "nothing per layer"
        raise NormlabError(f"No run has the statistic {unknown[0]}. These runs recorded {choices}.")
    watcher = None
    if arguments.watch:
        print(f"Keeping {printable(str(output))} current. Ctrl-C stops.", flush=True)
        watcher = _watch(dashboard, output, arguments.every or _WATCH_EVERY_S)
        dashboard.refresh()
    dashboard.write(output, watcher)
    for note in dashboard.skipped:
        print(f"Skipped: {printable(note)}", file=sys.stderr)
    print(printable(str(output)))
    if arguments.export:
        from normlab.report.export import export

        folder = arguments.export.expanduser()
        with printed_once():
            for path in export(dashboard.runs, folder, arguments.statistic, arguments.baseline):
                print(printable(str(path)))
    return 0


def _default_folder(dashboard: "Dashboard") -> Path:
    """Never beside another tool's log, whose folder is not normlab's to write in."""
    first = dashboard.folders[0]
    logs = [run.path.resolve() for run in dashboard.runs if run.is_log]
    if not any(log.is_relative_to(first.resolve()) for log in logs):
        return first
    is_beside = Path.cwd() in (first.resolve(), *(log if log.is_dir() else log.parent for log in logs))
    return Path(tempfile.mkdtemp(prefix="normlab-")) if is_beside else Path()


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="normlab report",
        description="Write a self-contained HTML page that shows which runs learned and where the others failed.",
    )
    add = parser.add_argument
    add(
        "folders",
        nargs="*",
        type=Path,
        default=[Path("results/runs")],
        metavar="DIR",
        help="runs, folders of runs, or other tools' logs (default: results/runs)",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.html",
        help="the page to write (default: report.html in the first DIR, or in the current folder for a log)",
    )
    add("--watch", action="store_true", help="update the page as the runs change, until Ctrl-C")
    add(
        "--every",
        type=float,
        metavar="SECONDS",
        help=f"with --watch: seconds between updates (default: {_WATCH_EVERY_S:g})",
    )
    add(
        "--export",
        type=Path,
        metavar="DIR",
        help="also write the figures as PDF, PNG and CSV, and the tables",
    )
    add(
        "--statistic",
        action="append",
        default=[],
        metavar="NAME",
        help="with --export: one more per-layer statistic to draw, such as attn_entropy; may be repeated",
    )
    add_log_flags(parser)
    add_baseline(parser)
    arguments = parser.parse_intermixed_args(argv)
    if arguments.statistic and not arguments.export:
        parser.error("--statistic needs --export; the page has every statistic already")
    if arguments.every is not None and not arguments.watch:
        parser.error("--every needs --watch")
    if arguments.every is not None and not 0.1 <= arguments.every <= 86_400:
        parser.error("--every takes between 0.1 and 86400 seconds")
    return arguments


def _watch(dashboard: "Dashboard", output: Path, every: float) -> "Watcher":
    """Until Ctrl-C or SIGTERM. Returns what the last page is to say of the watcher."""
    from normlab.report.dashboard import Watcher

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    longest_pause, started = every, time.monotonic()
    with suppress(KeyboardInterrupt):
        for look in itertools.count():
            if dashboard.refresh() or look % _LOOKS_PER_WRITE == 0:
                dashboard.write(output, Watcher(every, patience=3 * _LOOKS_PER_WRITE * longest_pause))
            pause = max(every, _IDLE_PER_BUSY * (time.monotonic() - started))
            longest_pause = max(longest_pause, pause)
            time.sleep(pause)
            started = time.monotonic()
    signal.signal(signal.SIGTERM, before)
    return Watcher(every, patience=0, ended=True)
