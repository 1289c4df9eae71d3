"""Write the manual's tables of columns and settings from the code, and the readers' copy of the columns.

A table follows a line such as `<!-- columns: step -->` or `<!-- settings: Model -->`.
"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from normlab.config.judge import Thresholds
from normlab.probe.statistic import When
from normlab.probe.statistics import DEFAULTS
from normlab.runs.columns import METRICS, REPORTED, SCAN, STATISTICS_FILE

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
IN_ORDER = sorted(DEFAULTS, key=lambda statistic: get_args(When).index(statistic.when))
MEASURED = {statistic.name: statistic.column for statistic in IN_ORDER}
_LINE = re.compile(
    r"^(?P<indent> *)(?P<key>[a-z][\w.]*):(?: (?P<value>[^#\n]*?))? *(?:# (?P<comment>.*))?$", re.M
)


def columns(*moments):
    by_layer = {name: column for name, column in (MEASURED | REPORTED).items() if column.when in moments}
    chosen = {"model": METRICS, "scan": SCAN}.get(moments[0], by_layer)
    return ["Column", "Definition"], [[f"`{name}`", column.definition] for name, column in chosen.items()]


def commented(text):
    """The key, value and comment of each line of a YAML. A parser would drop the comments."""
    parent = ""
    for line in _LINE.finditer(text):
        parent = parent if line["indent"] else f"{line['key']}."
        yield (parent if line["indent"] else "") + line["key"], line["value"], line["comment"]


def settings(*heading):
    section = (CONFIGS / "config.yaml").read_text(encoding="utf-8").split(f"# {' '.join(heading)}\n")[1]
    recipe = {key: value for key, value, _ in commented((CONFIGS / "recipe" / "stable.yaml").read_text())}
    lines = commented(section.partition("\n\n")[0])
    return ["Default", "Meaning"], [
        [f"`{key}={recipe.get(key, value)}`", text] for key, value, text in lines if text
    ]


def thresholds():
    fields = Thresholds.model_fields.items()
    return ["Default", "Meaning"], [
        [f"`judge.{key}={one.default:g}`", one.description] for key, one in fields
    ]


def parameters(*groups):
    methods = {}
    for path in (path for group in groups for path in sorted((CONFIGS / group).glob("*.yaml"))):
        for key, value, text in commented(path.read_text(encoding="utf-8").partition("\nabout:")[0]):
            # The attention's options have rows of their own among the methods.
            if text and (path.parent.name != "attention" or key in ("mode", "fused")):
                methods.setdefault((f"`{path.parent.name}.{key}={value}`", text), []).append(path.stem)
    return ["Method", "Default", "Meaning"], [[", ".join(names), *row] for row, names in methods.items()]


def table(marker):
    header, rows = {one.__name__: one for one in (columns, settings, thresholds, parameters)}[marker[2]](
        *marker[3].split()
    )
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([marker[1], lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def generated():
    """The text that each file should have."""
    lines = [f"  {json.dumps(name)}: {json.dumps(asdict(column))}" for name, column in MEASURED.items()]
    pages = {
        page: re.sub(r"(<!-- (\w+):(.*) -->\n)(?:\|.*\n)*", table, page.read_text(encoding="utf-8"))
        for page in (ROOT / "docs").glob("*.md")
    }
    return {STATISTICS_FILE: "{\n" + ",\n".join(lines) + "\n}\n", **pages}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
