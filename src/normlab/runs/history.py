"""Which tables make up a run's history, and whether they still hold what was written.

summary.json and each checkpoint carry a manifest: the length and checksum that each table had on disk then.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from normlab.errors import Damaged
from normlab.runs.folder import HISTORY
from normlab.runs.table import SUFFIX, Table

Manifest = dict[str, dict[str, int]]
# Leaves out what file managers and sync clients add: "._steps.table", "steps 2.table".
_NAME = re.compile(r"[\w-]+")


def table_paths(folder: Path, manifest: Manifest | None) -> dict[str, Path]:
    """Release 0.1 wrote no manifest, so there the files' names decide."""
    history = folder / HISTORY
    names = [path.stem for path in history.glob("*" + SUFFIX)] if manifest is None else manifest
    return {name: history / (name + SUFFIX) for name in sorted(names) if _NAME.fullmatch(name)}


def is_manifest(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(entry, dict) and all(isinstance(entry.get(key), int) for key in ("bytes", "crc32"))
        for entry in value.values()
    )


def open_tables(folder: Path, manifest: Manifest | None, checksums: bool = True) -> dict[str, Table]:
    """Each table without what a power loss has left at its end. Raises Damaged if the manifest is not met."""
    if not (folder / HISTORY).is_dir():
        raise Damaged(folder, f"{HISTORY}/ is missing")
    tables = {}
    for name, path in table_paths(folder, manifest).items():
        written = manifest[name] if manifest else None
        try:
            if not path.is_file():
                raise _damaged(path, "is missing")
            table = Table.open(path)
            if written and path.stat().st_size < written["bytes"]:
                raise _damaged(path, f"is cut short after step {table.in_order().last_step}")
            if written and checksums and table.crc32(written["bytes"]) != written["crc32"]:
                raise _damaged(path, "fails its checksum")
            tables[name] = table.in_order(written["bytes"] if written else 0)
        except OSError as error:
            raise _damaged(path, f"cannot be read ({error.strerror})") from error
    return tables


def check_reach(
    folder: Path, tables: Mapping[str, Table], config: Mapping[str, Any], step: int, branched_at: int
) -> None:
    """For a trained run without a manifest: the tables that its settings call for must go through `step`."""
    # A step that is not finite ends the run before its evaluation.
    due = {
        "steps": (step, 1),
        "layers": (step, config["probe.every"]),
        "val_loss": (step - 1, config["eval.every"]),
    }
    for name, (through, every) in due.items():
        # Before the branch, the parent's settings held.
        since = 0 if name == "steps" else branched_at
        if not every or not (expected := range((since // every + 1) * every, through + 1, every)):
            continue
        path = folder / HISTORY / (name + SUFFIX)
        if name not in tables:
            raise _damaged(path, "is missing")
        if lacking := set(expected) - set(tables[name].read()["step"].tolist()):
            raise _damaged(path, f"lacks step {min(lacking)}, although the run reached step {step}")


def _damaged(path: Path, what: str) -> Damaged:
    return Damaged(path.parents[1], f"{HISTORY}/{path.name} {what}")
