"""A study's page, its conclusion.json, and the readings on which its verdicts rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from normlab.experiments.measures import BEST_RATE, COUNTS, measure_named
from normlab.experiments.readings import Reading
from normlab.experiments.spec import Check, Study
from normlab.experiments.undecided import what_it_needs
from normlab.experiments.verdicts import LEAST_SEEDS, Conclusion, JudgedCheck
from normlab.report.tables import TextTable, markdown_table
from normlab.runs.columns import SCAN
from normlab.runs.folder import write_json

CONCLUSION = "conclusion.json"
READINGS = "readings.jsonl"
# A line of that file holds one claim's checks, each with its reading.
READINGS_LINE = TypeAdapter(list[tuple[Check, Reading]])
SMALL = (
    "The models are small, and train briefly on little text. "
    "A verdict is evidence about this scale, and only a hint about larger models."
)
DEMANDS = (
    f"Either verdict needs {LEAST_SEEDS} seeds. Where models are trained, it also needs a baseline: one of the "
    "claim's models must learn on every seed. Where rates are searched, each model's best rate must lie inside the "
    "grid. A verdict is about the rates that were tried."
)
RULE = (
    "A check is supported when its whole 95% interval over the seeds lies inside its bounds, not supported when "
    f"the whole interval lies outside them, and undecided otherwise. {DEMANDS} A difference is taken between runs "
    "with the same seed. A check that counts seeds needs all of them to agree. A claim is supported when all its "
    "checks are, and not supported when any check is not. If its premise is not shown, it is undecided. The "
    "intervals are not corrected for the number of checks. A decade is a factor of 10."
)


@dataclass(frozen=True)
class Exhibits:
    """What a study's runs or scans give its write-up."""

    conditions: Mapping[str, str]
    sections: Sequence[str]
    """Markdown: the tables and figures."""


def write_study(
    folder: Path,
    name: str,
    command: str,
    study: Study,
    conclusions: Sequence[Conclusion],
    evidence: Exhibits,
) -> None:
    used = (check.measure for claim in study.claims for check in claim.checks)
    measures = {name: _unit_and_definition(name, study.scan) for name in used}

    def number(result: JudgedCheck) -> str:
        return _number(result.check, result.reading, measures[result.check.measure][0])

    blocks = [f"# {name}", study.question.strip(), f"    {command}", *study.design.strip().splitlines()]
    blocks += [_caveat("Chosen after seeing results", study.hindsight), SMALL, "## Verdicts"]
    claims = []
    for conclusion in conclusions:
        claim, deciding, needs = conclusion.claim, conclusion.deciding, what_it_needs(conclusion)
        title = claim.claim + f" (on {study.text})" * bool(study.text)
        rows = [_check_row(result, number(result)) for result in conclusion.results]
        blocks += [
            f"### {title}: {conclusion.verdict}",
            f"From {claim.paper}: {claim.expected.strip()}" * bool(claim.paper),
            f"The claim is refuted if {claim.refuted_if.strip()}",
            markdown_table(TextTable("", ["check", "measured", "must be", "verdict"], rows)),
            needs,
            claim.comment.strip(),
            _caveat("Depends on the set-up", claim.depends),
            _caveat("Chosen after seeing results", claim.hindsight),
        ]
        key = f"{'Premise not shown. ' * deciding.check.premise}{deciding.check.label}: {number(deciding)}"
        caveats = {
            "depends on the set-up": claim.depends,
            "hindsight in the checks": claim.hindsight,
            "hindsight in the set-up": study.hindsight,
        }
        optional = {
            "needs": needs,
            "caveats": "; ".join(caveat for caveat, words in caveats.items() if words),
            "repeats": claim.claim * bool(study.text),
        }
        if claim.paper:
            measured = ". ".join(f"{result.check.label}: {number(result)}" for result in conclusion.results)
            optional |= {"paper": claim.paper, "expected": claim.expected.strip(), "measured": f"{measured}."}
        claims.append({"claim": title, "verdict": conclusion.verdict, "key": key})
        claims[-1] |= {field: words for field, words in optional.items() if words}
    definitions = "\n".join(f"- `{key}`: {definition}." for key, (_, definition) in measures.items())
    conditions = TextTable("", ["condition", "value"], [list(pair) for pair in evidence.conditions.items()])
    blocks += [*evidence.sections, "## Method", RULE, definitions, markdown_table(conditions)]
    (folder / "README.md").write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")
    write_json(folder / CONCLUSION, {"claims": claims, "conditions": dict(evidence.conditions)})
    lines = ([(result.check, result.reading) for result in conclusion.results] for conclusion in conclusions)
    (folder / READINGS).write_bytes(
        b"".join(READINGS_LINE.dump_json(line, exclude_defaults=True) + b"\n" for line in lines)
    )


def listed(values: Iterable[Any]) -> str:
    return ", ".join(
        dict.fromkeys(f"{value:g}" if isinstance(value, float) else str(value) for value in values)
    )


def _caveat(heading: str, words: str) -> str:
    return f"**{heading}.** " * bool(words) + words.strip()


def _unit_and_definition(measure: str, scan: bool) -> tuple[str, str]:
    if scan:
        return "decades", f"log10 of: {SCAN[measure].definition.rstrip('.')}"
    return measure_named(measure).unit, measure_named(measure).definition


def _number(check: Check, reading: Reading, unit: str) -> str:
    if (estimate := reading.estimate) is None:
        return "not measured"
    means = [(cell.mean, cell.seeds) for cell in reading.cells if cell.mean is not None]
    if check.measure in COUNTS:
        return " against ".join(f"{mean * seeds:.0f} of {seeds}" for mean, seeds in means)
    if check.measure == BEST_RATE:
        rates = " against ".join(f"{2**mean:.3g}" for mean, _ in means)
        return f"{estimate.mean:+.1f} {unit} ({rates})"
    sign, digits = "+" * (check.minus is not None), {"steps": 0, "ms": 1, "nats": 3}.get(unit, 2)
    endings = reading.early_endings
    remarks = [f"{'a factor of' if sign else 'about'} {10**estimate.mean:.3g}"] if unit == "decades" else []
    remarks += ["one seed"] * (estimate.n == 1)
    remarks += [f"{runs} of {sum(endings.values())} runs {how}" for how, runs in endings.items() if how]
    return f"{estimate:{sign}.{digits}f} {unit}".strip() + f" ({'; '.join(remarks)})" * bool(remarks)


def _check_row(result: JudgedCheck, number: str) -> list[str]:
    check, verdict = result.check, str(result.verdict)
    if check.premise:
        verdict = "premise holds" if verdict == "supported" else "premise not shown"
    return [
        check.label,
        number,
        _bounds(check),
        verdict + f" ({'; '.join(result.flaws)})" * bool(result.flaws),
    ]


def _bounds(check: Check) -> str:
    if check.measure in COUNTS:
        alone, more = check.minus is None, check.above is not None
        return ("all" if more else "none") if alone else "all against none" if more else "none against all"
    bounds = {"above": check.above, "below": check.below}
    return " and ".join(f"{side} {bound:g}" for side, bound in bounds.items() if bound is not None)
