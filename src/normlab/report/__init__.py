"""Tables, figures and the dashboard, made from run folders alone. Needs no torch."""

from collections.abc import Sequence
from pathlib import Path

__all__ = ["write_report"]


def write_report(folders: Sequence[Path], output: Path) -> Path:
    """Write the dashboard of the runs in or below the folders as one HTML file, and return its path."""
    from normlab.report.dashboard import Dashboard
    from normlab.report.own_files import refuse_other_page

    refuse_other_page(output)
    return Dashboard(folders).write(output)
