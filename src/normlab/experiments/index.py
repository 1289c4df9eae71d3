"""The page that sums up all the studies in a folder."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from normlab.experiments.verdicts import UNDECIDED
from normlab.experiments.writeup import CONCLUSION, DEMANDS, SMALL
from normlab.judge.formatting import count
from normlab.report.tables import TextTable, markdown_table

Row = Mapping[str, str]
# It also tells this page from a README of the user's own.
_CLAIMS_HEADER = "| claim | verdict | key number |"
_VERDICTS = (
    "A claim is supported when the 95% interval over the seeds lies inside its bounds, not supported when it lies "
    f"outside them, and undecided otherwise. {DEMANDS} A decade is a factor of 10. Each study's page has its "
    "command, its design and its departures from the paper."
)
_CAVEATS = (
    "Hindsight means that a bound, a check or the set-up was chosen after results had been seen, which makes a "
    "false verdict more likely. The study's page explains each caveat."
)


def write_index(root: Path, names: Iterable[str]) -> None:
    """Sum up the studies of these names that have a conclusion under `root`."""
    index = root / "README.md"
    if index.exists() and _CLAIMS_HEADER.encode() not in index.read_bytes():
        return
    rows = [
        claim | {"study": name}
        for name in names
        if (path := root / name / CONCLUSION).exists()
        for claim in json.loads(path.read_text(encoding="utf-8"))["claims"]
    ]
    claims, repeats = _without_repeats(rows)
    blocks = [
        "# Results",
        f"There {'is' if len(claims) == 1 else 'are'} {_tally(claims, 'claim')}. {SMALL}",
        _VERDICTS,
    ]
    if caveats := Counter(one for claim in claims for one in claim.get("caveats", "").split("; ") if one):
        marked = ", ".join(f'{number} "{caveat}"' for caveat, number in sorted(caveats.items()))
        blocks.append(f"Of these claims, the tables mark {marked}. {_CAVEATS}")
    if replications := sorted((one for one in claims if one.get("paper")), key=lambda one: one["paper"]):
        columns = {name: name for name in ("paper", "claim", "expected", "measured", "verdict", "caveats")}
        blocks += ["## Replications", f"A paper's result is tested by {_tally(replications, 'claim')}."]
        blocks.append(_table(replications, columns))
    if undecided := [claim for claim in claims if claim.get("needs")]:
        columns = {"claim": "claim", "key number": "key", "what would decide it": "needs"}
        blocks += ["## Undecided claims", _table(undecided, columns)]
    columns = {"claim": "claim", "verdict": "verdict", "key number": "key"}
    blocks += ["## All claims", _table(claims, columns | {"caveats": "caveats"})]
    if repeats:
        blocks += ["## Repeats on another text", "These are not counted above."]
        blocks.append(_table(repeats, columns | {"verdict on the first text": "first"}))
    index.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _without_repeats(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """A study that names its text repeats the claims that another study makes in the same words."""
    first = {row["claim"]: row for row in rows if "repeats" not in row}
    claims: list[Row] = []
    repeats: list[Row] = []
    for row in rows:
        original = first.setdefault(row["repeats"], row) if "repeats" in row else row
        if original["study"] == row["study"]:
            claims.append(row)
        else:
            repeats.append({**row, "first": original["verdict"]})
    return claims, repeats


def _tally(claims: Sequence[Row], noun: str) -> str:
    verdicts = Counter(claim["verdict"] for claim in claims)
    return (
        f"{count(len(claims), noun)}: {verdicts['supported']} supported, {verdicts['not supported']} not supported "
        f"and {verdicts[UNDECIDED]} undecided"
    )


def _table(claims: Sequence[Row], columns: Mapping[str, str]) -> str:
    columns = {
        name: key for name, key in columns.items() if key != "caveats" or any(key in one for one in claims)
    }
    rows = [[claim.get(key, "") for key in columns.values()] for claim in claims]
    lines = markdown_table(TextTable("", list(columns), rows)).split("\n")
    # The links are added last, since the table would escape them.
    links = ["study", "---", *(f"[{claim['study']}]({claim['study']}/README.md)" for claim in claims)]
    return "\n".join(f"{line} {link} |" for line, link in zip(lines, links, strict=True))
