"""Copy the definitions of the shipped statistics to where torch is not imported: the readers and the manual."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from normlab.probe.statistic import When
from normlab.probe.statistics import DEFAULTS
from normlab.runs.columns import REPORTED, STATISTICS_FILE

MANUAL = Path(__file__).parents[1] / "docs" / "statistics.md"


def generated():
    """The text that each file should have."""
    in_order = sorted(DEFAULTS, key=lambda statistic: get_args(When).index(statistic.when))
    columns = {statistic.name: statistic.column for statistic in in_order}

    def table(marker):
        rows = [
            f"| `{name}` | {column.definition} |\n"
            for name, column in (columns | REPORTED).items()
            if column.when in marker[2].split()
        ]
        return "".join([marker[1], "| Column | Definition |\n|---|---|\n", *rows])

    lines = [f"  {json.dumps(name)}: {json.dumps(asdict(column))}" for name, column in columns.items()]
    manual = re.sub(r"(<!-- columns: (.*) -->\n)(?:\|.*\n)*", table, MANUAL.read_text(encoding="utf-8"))
    return {STATISTICS_FILE: "{\n" + ",\n".join(lines) + "\n}\n", MANUAL: manual}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
