"""Is the difference real? The verdicts of `compare` and of `ablate`, in words for the page's first screen."""

import json
import shlex
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from normlab.comparisons import Difference
from normlab.comparisons.groups import NOT_APART
from normlab.comparisons.more_seeds import seeds_lacking
from normlab.comparisons.names import Names
from normlab.judge.formatting import count, printable
from normlab.report.tables import TextTable, delta_text, group_label, other_side
from normlab.runs.private import shareable_override


@dataclass(frozen=True)
class Answer:
    pair: str
    verdict: str
    evidence: str
    wants_seeds: bool


def answer(one: Difference, names: Names) -> Answer:
    pair = f"{group_label(one.group.settings, one.group.runs, names)} against {other_side(one, names)}"
    evidence, is_open = "", one.verdict.startswith(NOT_APART)
    is_log = all(run.is_log for run in one.group.runs)
    if one.delta and is_log:
        evidence = (
            f"Its loss differs by {delta_text(one.delta)}. Logs have no seeds to tell that from chance."
        )
    elif one.delta:
        seeds = count(one.delta.n, "paired seed" if one.paired else "unpaired seed")
        evidence = f"Its loss differs by {delta_text(one.delta)} over {seeds}."
        if more := seeds_lacking(one):
            evidence += f" An interval needs {count(more, 'more seed')} for each."
        elif is_open:
            evidence += f" {count(one.delta.n, 'more seed')} for each would measure it more closely."
    if one.verdict.startswith("diverged"):
        opening = "The losses cannot tell"
    elif is_open or is_log or not one.delta:
        opening = "Not shown"
    else:
        opening = "Yes" if one.is_apart else "The outcomes differ"
    return Answer(printable(pair), f"{opening}: {one.words}", evidence, is_open and not is_log)


@dataclass(frozen=True)
class AblationAnswer:
    headline: str
    sentences: list[str]
    table: TextTable


def read_ablation(path: Path) -> AblationAnswer:
    """From its verdict.json. The notes and the command are left out, since they may name the user's folders."""
    found = json.loads(path.read_bytes())
    change = takewhile(lambda word: word != "--on", shlex.split(found["command"])[2:])
    on = f" on {' and '.join(found['depends_on'])}" * bool(found["depends_on"])
    sentences = [found["reason"], found["agreement"]]
    if found["interval"]:
        low, high = found["interval"]
        sentences[1:1] = [
            f"Its loss minus the baseline's is {found['difference']:+.3f} nats, with a 95% interval of "
            f"{low:+.3f} to {high:+.3f}, on {found['seeds']} paired seeds."
        ]
    rows = [
        [
            check["name"],
            "-" if check["difference"] is None else f"{check['difference']:+.3f}",
            "{:+.3f} to {:+.3f}".format(*check["interval"]) if check["interval"] else "-",
            str(check["seeds"]),
            check["result"],
        ]
        for check in found["checks"]
    ]
    return AblationAnswer(
        printable(f"{' '.join(map(shareable_override, change))}: {found['verdict']}{on}"),
        sentences,
        TextTable("Its checks", ["check", "difference", "95% interval", "seeds", "result"], rows),
    )
