"""A study's folder: its conclusion, tables and figures; and the index over all studies."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normlab.analysis import Interval
from normlab.report.tables import TextTable, markdown_table
from normlab.runs.folder import write_json
from normlab.study.spec import Check, Study
from normlab.study.verdicts import Conclusion, Result

CONCLUSION = "conclusion.json"
_SMALL = (
    "These are small models, trained for a few hundred steps on little text. "
    "A verdict here is evidence about this scale, and no more than a hint about larger ones."
)
_RULE = (
    "A check is supported when its whole 95% interval over the seeds lies where it must, not supported when all "
    "of it lies outside, and undecided otherwise. Differences are paired by seed. With one seed the value alone "
    "decides. A claim takes the verdict of its weakest check."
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
        return _number(result.estimate, result.check, evidence.measures[result.check.measure][0])

    blocks = [
        f"# {name}",
        study.question.strip(),
        f"    {command}",
        study.design.strip(),
        _SMALL,
        "## Verdicts",
    ]
    for conclusion in conclusions:
        rows = [[r.check.label, number(r), _bounds(r.check), r.verdict] for r in conclusion.results]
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
            "key": f"{c.deciding.check.label}: {number(c.deciding)}",
        }
        for c in conclusions
    ]
    write_json(folder / CONCLUSION, {"claims": claims, "conditions": dict(evidence.conditions)})


def write_index(root: Path, names: Iterable[str]) -> None:
    """One table over the studies of these names that have a conclusion under `root`."""
    lines = [
        "# Results",
        "",
        _SMALL,
        "",
        "| claim | verdict | key number | study |",
        "| --- | --- | --- | --- |",
    ]
    for name in names:
        if (path := root / name / CONCLUSION).exists():
            for claim in json.loads(path.read_text(encoding="utf-8"))["claims"]:
                row = markdown_table(TextTable("", list(claim.values()), [])).splitlines()[0]
                lines.append(f"{row} [{name}]({name}/README.md) |")
    (root / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def listed(values: Iterable[Any]) -> str:
    return ", ".join(
        dict.fromkeys(f"{value:g}" if isinstance(value, float) else str(value) for value in values)
    )


def _number(estimate: Interval | None, check: Check, unit: str) -> str:
    if estimate is None:
        return "not measured"
    sign, digits = "+" * (check.minus is not None), {"steps": 0, "ms": 1, "nats": 3}.get(unit, 2)
    return f"{estimate:{sign}.{digits}f} {unit}{' (one seed)' * (estimate.n == 1)}"


def _bounds(check: Check) -> str:
    bounds = {"above": check.above, "below": check.below}
    return " and ".join(f"{side} {bound:g}" for side, bound in bounds.items() if bound is not None)
