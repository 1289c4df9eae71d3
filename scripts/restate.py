"""Judge published studies again and rewrite their pages, in the words of their experiment files, without their runs.

    python scripts/restate.py thousand warmup

Every number comes from the study's readings.jsonl. A claim whose checks differ from the published ones is refused
unless its `hindsight` says so, and so is a check that was never measured.
"""

import argparse
import json
import re
from pathlib import Path

from normlab.config import search_path
from normlab.errors import NormlabError
from normlab.experiments.index import write_index
from normlab.experiments.run import read_study
from normlab.experiments.verdicts import judge
from normlab.experiments.writeup import CONCLUSION, READINGS, READINGS_LINE, Evidence, write_study
from normlab.sweeps.grid import expand


def restate(folder: Path) -> None:
    page = (folder / "README.md").read_text(encoding="utf-8")
    sections = re.search(r"\n(## (?:Figure|Table).*)\n\n## Method", page, re.DOTALL)[1]
    command = re.search(r"^    (normlab train .*)$", page, re.MULTILINE)[1]
    grid = expand(command.split()[2:])
    study = read_study(grid.experiment)
    if not (folder / READINGS).exists():
        raise NormlabError(f"{folder} has no {READINGS}. Run it again: {command}")
    published = [READINGS_LINE.validate_json(line) for line in (folder / READINGS).read_bytes().splitlines()]
    readings = {_asks(check): reading for line in published for check, reading in line}
    conditions = json.loads((folder / CONCLUSION).read_bytes())["conditions"]
    if (
        len(published) != len(study.claims)
        or any(_asks(check) not in readings for claim in study.claims for check in claim.checks)
        or {str(config.seed) for config in grid.configs} != set(conditions["seed"].split(", "))
    ):
        raise NormlabError(f"The checks or seeds of {folder.name} have changed. Run it again: {command}")
    for claim, line in zip(study.claims, published, strict=True):
        if not claim.hindsight and list(map(_demands, claim.checks)) != [
            _demands(check) for check, _ in line
        ]:
            raise NormlabError(
                f"The checks of {claim.claim!r} have changed since its results were seen. Say how in its `hindsight`."
            )
    conclusions = [judge(claim, [readings[_asks(check)] for check in claim.checks]) for claim in study.claims]
    write_study(folder, folder.name, command, study, conclusions, Evidence(conditions, [sections]))


def _asks(check):
    return json.dumps([check.measure, check.part, check.sides], sort_keys=True)


def _demands(check):
    return _asks(check), check.bounds, check.premise


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="*", help="with none, only the index is written")
    parser.add_argument("--results", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    try:
        for name in arguments.studies:
            restate(arguments.results / name)
    except (NormlabError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    finally:
        write_index(arguments.results, sorted(search_path.experiments()))


if __name__ == "__main__":
    main()
