"""An ablation in words, as JSON, and as a page with a figure and a table for a paper."""

import base64
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from normlab.ablations.agreement import quote
from normlab.ablations.design import Design
from normlab.ablations.trials import config_of
from normlab.ablations.verdict import Ablation
from normlab.comparisons.intervals import Interval
from normlab.errors import NormlabError
from normlab.judge.formatting import printable
from normlab.report.latex import latex_table
from normlab.report.tables import TextTable
from normlab.runs.folder import write_json

MAIN = "as set up"


def command(design: Design) -> str:
    return shlex.join(["normlab", "ablate", *design.typed, *["--on"] * bool(design.on), *design.on])


def set_up(design: Design) -> str:
    config = config_of(design.baseline)
    model = f"model={config.model.name}" if config.is_foreign else f"placement={config.placement.name}"
    return (
        f"recipe={config.recipe} with {model}, {config.depth} layers of width "
        f"{config.width}, and {config.steps:,} steps of {config.batch_size} x {config.seq_len} tokens"
    )


def headline(found: Ablation) -> str:
    on = f" on {' and '.join(found.depends_on)}" * bool(found.depends_on)
    return f"{found.design.name}: {found.verdict}{on}"


def sentences(found: Ablation) -> list[str]:
    said = [found.reason]
    if found.difference is not None:
        low, high = _ends(found.difference)
        said.append(
            f"Its loss minus the baseline's is {found.difference.mean:+.3f} nats, with a 95% interval of "
            f"{low:+.3f} to {high:+.3f}, on {found.difference.n} paired seeds."
        )
    if (extra := found.extra_time) is not None:
        said.append(f"Its step takes {abs(extra):.0%} {'more' if extra >= 0 else 'less'} time here.")
    return [*said, quote(found.design.baseline, found.verdict), *found.notes]


def table(found: Ablation) -> TextTable:
    def row(name: str, rates: tuple[float, float], difference: Interval | None, result: str) -> list[str]:
        measured = [f"{difference:+.3f}", str(difference.n)] if difference else ["-", "-"]
        return [name, *(f"{rate:g}" for rate in rates), *measured, result]

    rows = [row(MAIN, (found.change.rate, found.baseline.rate), found.difference, found.as_set_up)]
    for at, tuned in enumerate((found.change, found.baseline), 1):
        rows[0][at] = rows[0][at] if tuned.learned else "none learned"
    for check in found.checks:
        name = check.variant.name + f" ({check.variant.settings})" * bool(check.variant.settings)
        rows.append(row(name, check.rates, check.difference, check.standing))
    return TextTable(
        f"Validation loss of {found.design.name} minus the baseline's, in nats, with 95% intervals over paired "
        f"seeds. The baseline is {set_up(found.design)}",
        ["comparison", "change lr", "baseline lr", "difference", "seeds", "result"],
        rows,
    )


def _ends(interval: Interval) -> list[float]:
    return [interval.mean + sign * (interval.half_width or 0) for sign in (-1, 1)]


def as_json(found: Ablation) -> dict[str, Any]:
    def measured(difference: Interval | None) -> dict[str, Any]:
        return {
            "difference": difference and difference.mean,
            "interval": difference and _ends(difference),
            "seeds": difference.n if difference else 0,
        }

    sides = {"change": found.change, "baseline": found.baseline}
    return {
        "verdict": found.verdict,
        **measured(found.difference),
        "depends_on": found.depends_on,
        "reason": found.reason,
        "rates": {name: tuned.rate if tuned.learned else None for name, tuned in sides.items()},
        "extra_time": found.extra_time,
        "checks": [
            {
                "name": check.variant.name,
                "settings": check.variant.settings,
                "rates": dict(zip(sides, check.rates, strict=True)),
                "result": check.standing,
                **measured(check.difference),
            }
            for check in found.checks
        ],
        "agreement": quote(found.design.baseline, found.verdict),
        "notes": found.notes,
        "command": command(found.design),
    }


def write(found: Ablation, folder: Path) -> Path:
    """Returns the page."""
    from normlab.ablations.figure import figure

    loader = PackageLoader("normlab.ablations", ".")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(
        "page.html"
    )
    try:
        figure(found, MAIN).save(folder / "figure")
        (folder / "table.tex").write_text(latex_table(table(found)) + "\n", encoding="utf-8")
        write_json(folder / "verdict.json", as_json(found))
        page = template.render(
            headline=printable(headline(found)),
            sentences=map(printable, sentences(found)),
            table=table(found),
            picture=base64.b64encode((folder / "figure.png").read_bytes()).decode(),
            command=printable(command(found.design)),
        )
        (folder / "index.html").write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise NormlabError(f"Cannot write into {folder}: {error.strerror}. The runs are kept.") from error
    return folder / "index.html"
