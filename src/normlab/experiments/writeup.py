"""A study's folder: its conclusion, tables and figures; and the index over all studies."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normlab.experiments.measures import BEST_RATE, COUNTS
from normlab.experiments.spec import Check, Study
from normlab.experiments.verdicts import Conclusion, Result
from normlab.report.tables import TextTable, markdown_table
from normlab.runs.folder import write_json

CONCLUSION = "conclusion.json"
_INDEX_HEADER = "| claim | verdict | key number | study |"
_SMALL = (
    "These are small models, trained for a few hundred steps on little text. "
    "A verdict here is evidence about this scale, and no more than a hint about larger ones."
)
_RULE = (
    "A check is supported when its whole 95% interval over the seeds lies where it must, not supported when all "
    "of it lies outside, and undecided otherwise. Differences are paired by seed. One seed gives no interval, "
    "so it is undecided. Counts of seeds have no interval: all seeds must agree. A claim takes the verdict of its "
    "weakest check, and is undecided if a premise is not shown. Nothing is corrected for the number of checks."
)


@dataclass(frozen=True)
class Evidence:
    """What a study's runs or scans give its write-up."""

    conditions: Mapping[str, str]
    measures: Mapping[str, tuple[str, str]]
    """The unit and definition of each measure that the checks use."""
    sections: Sequence[str]
    """Markdown: the tables and figures."""


def write_study(
    folder: Path, name: str, command: str, study: Study, conclusions: Sequence[Conclusion], evidence: Evidence
) -> None:
    def number(result: Result) -> str:
        return _number(result, evidence.measures[result.check.measure][0])

    blocks = [
        f"# {name}",
        study.question.strip(),
        f"    {command}",
        study.design.strip(),
        _SMALL,
        "## Verdicts",
    ]
    for conclusion in conclusions:
        rows = [_row(result, number(result)) for result in conclusion.results]
        blocks += [
            f"### {conclusion.claim.claim}: {conclusion.verdict}",
            f"Refuted if {conclusion.claim.refuted_if.strip()}",
            markdown_table(TextTable("", ["check", "measured", "must be", "verdict"], rows)),
        ]
    definitions = "\n".join(f"- `{key}`: {definition}." for key, (_, definition) in evidence.measures.items())
    conditions = TextTable("", ["", ""], [list(pair) for pair in evidence.conditions.items()])
    blocks += [*evidence.sections, "## Method", _RULE, definitions, markdown_table(conditions)]
    (folder / "README.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    claims = [
        {
            "claim": c.claim.claim,
            "verdict": c.verdict,
            "key": f"{'Premise not shown. ' * c.deciding.check.premise}{c.deciding.check.label}: {number(c.deciding)}",
        }
        for c in conclusions
    ]
    write_json(folder / CONCLUSION, {"claims": claims, "conditions": dict(evidence.conditions)})


def write_index(root: Path, names: Iterable[str]) -> None:
    """One table over the studies of these names that have a conclusion under `root`."""
    index = root / "README.md"
    # With `out=.`, or a results folder of the user's own, the README is theirs.
    if index.exists() and _INDEX_HEADER.encode() not in index.read_bytes():
        return
    lines = ["# Results", "", _SMALL, "", _INDEX_HEADER, "| --- | --- | --- | --- |"]
    for name in names:
        if (path := root / name / CONCLUSION).exists():
            for claim in json.loads(path.read_text(encoding="utf-8"))["claims"]:
                row = markdown_table(TextTable("", list(claim.values()), [])).splitlines()[0]
                lines.append(f"{row} [{name}]({name}/README.md) |")
    index.write_text("\n".join(lines) + "\n", encoding="utf-8")


def listed(values: Iterable[Any]) -> str:
    return ", ".join(
        dict.fromkeys(f"{value:g}" if isinstance(value, float) else str(value) for value in values)
    )


def _number(result: Result, unit: str) -> str:
    if (estimate := result.estimate) is None:
        return "not measured"
    if result.check.measure in COUNTS:
        cells = filter(None, (result.values, result.subtracted))
        return " against ".join(f"{sum(cell.values()):g} of {len(cell)}" for cell in cells)
    if result.check.measure == BEST_RATE:
        cells = filter(None, (result.values, result.subtracted))
        rates = " against ".join(f"{2 ** next(iter(cell.values())):.3g}" for cell in cells)
        return f"{estimate.mean:+.1f} {unit} ({rates})"
    sign, digits = "+" * (result.check.minus is not None), {"steps": 0, "ms": 1, "nats": 3}.get(unit, 2)
    endings = Counter(filter(None, result.early_endings))
    remarks = ["one seed"] * (estimate.n == 1)
    remarks += [f"{runs} of {len(result.early_endings)} runs {ending}" for ending, runs in endings.items()]
    return f"{estimate:{sign}.{digits}f} {unit}" + f" ({'; '.join(remarks)})" * bool(remarks)


def _row(result: Result, number: str) -> list[str]:
    check, verdict = result.check, str(result.verdict)
    if check.premise:
        verdict = "premise holds" if verdict == "supported" else "premise not shown"
    return [check.label, number, _bounds(check), verdict]


def _bounds(check: Check) -> str:
    if check.measure in COUNTS:
        alone, more = check.minus is None, check.above is not None
        return ("all" if more else "none") if alone else "all against none" if more else "none against all"
    bounds = {"above": check.above, "below": check.below}
    return " and ".join(f"{side} {bound:g}" for side, bound in bounds.items() if bound is not None)
