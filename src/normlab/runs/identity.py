"""A run's name: a readable slug, and a hash of its settings, its text, its plug-ins and the numerics version."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import Any

from normlab.config import Config
from normlab.config.keys import NEUTRAL, deciding_settings
from normlab.errors import RunError
from normlab.runs.folder import LOCK
from normlab.runs.loaded import Loaded
from normlab.runs.plugins import has_own_code, plugins_of
from normlab.runs.reader import Run
from normlab.runs.releases import NUMERICS, code_hash_of
from normlab.runs.summary import Lineage
from normlab.runs.watch import LoadWatch

_USUAL = {"shortcut": "identity", "attention": "standard", "ffn": "dense", "objective": "mlm"}
# A recipe's name stands for the choices that come with it, and the default recipe needs no name.
_IN_SLUG: dict[str, tuple[str, ...]] = {"stable": (), "classic": ("optimizer", "parametrization")}


def code_hash(config: Config) -> str:
    """While the run trains, it also covers every file that the user's methods have loaded so far."""
    return LoadWatch.active.code_hash if LoadWatch.active else _named_code(config)


def _named_code(config: Config) -> str:
    return code_hash_of(NUMERICS, {group: plugin.hash for group, plugin in plugins_of(config).items()})


def run_name(config: Config, data_hash: str, parent: Lineage | None = None) -> str:
    content = json.dumps([_key(config.flat(), data_hash, parent), _named_code(config)])
    return f"{_slug(config, parent)}-{_short(content)}"


def run_folder(
    out: Path, config: Config, data_hash: str, parent: Lineage | None, notify: Callable[[str], None]
) -> Path:
    """Where this run lies or will lie."""
    path = out / run_name(config, data_hash, parent)
    if not (has_own_code(config) and out.is_dir()):
        return path
    # What the user's methods load is known only once they run, so several versions may ask for one name.
    slug, _, first = path.name.rpartition("-")
    names = chain([path.name], (f"{slug}-{_short(f'{first} {number}')}" for number in count(1)))
    versions = []
    while (path := out / next(names)).exists() and any(item.name != LOCK for item in path.iterdir()):
        versions.append(path)
    # An edit of the method's own file gives another name, and a version that was deleted leaves a gap in these.
    namesakes = _folders_by_slug(out.absolute(), out.stat().st_mtime_ns).get(slug, ())
    key = json.loads(_key(config.flat(), data_hash, parent))
    versions += [out / name for name in namesakes if _recorded_key((out / name).absolute()) == key]
    code, changed = _named_code(config), None
    for folder in dict.fromkeys(versions):
        if loaded := Loaded.of(folder):
            changed = loaded.changed(code) or ("The code" if loaded.mixed else None)
            if not changed:
                return folder
    if changed:
        notify(f"{changed} has changed since an earlier run with these settings, so a new one is trained.")
    return path


def _key(settings: Mapping[str, Any], data_hash: Any, parent: Lineage | None) -> str:
    return json.dumps([deciding_settings(settings), data_hash, parent], sort_keys=True, default=str)


def _slug(config: Config, parent: Lineage | None) -> str:
    settings = config.flat()
    usual = _USUAL | {key: NEUTRAL[key] for key in _IN_SLUG.get(config.recipe, ("recipe",))}
    rate = f"{config.lr:.3g}".replace("e-0", "e-").replace("+", "")
    family = str(settings.get("model.fingerprint") or "").rpartition("-")[0]
    words = [family or config.model.name] if config.is_foreign else [config.placement.name, config.norm.name]
    words += [
        f"{key}_{settings[key]}" if key in _USUAL else settings[key]
        for key in usual
        if settings.get(key, usual[key]) != usual[key]
    ]
    words = [re.sub(r"[^\w.]", "", word, flags=re.ASCII)[:24] for word in words]
    words += [f"d{config.depth}", f"lr{rate}", f"s{config.seed}"]
    return "-".join(words + ([f"from{parent['step']}"] if parent else []))


def _short(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()[:8]


@lru_cache(maxsize=4)
def _folders_by_slug(out: Path, modified: int) -> dict[str, list[str]]:
    """Listed once for all the cells of a sweep."""
    folders: dict[str, list[str]] = {}
    for path in sorted(out.iterdir()):
        folders.setdefault(path.name.rpartition("-")[0], []).append(path.name)
    return folders


@lru_cache(maxsize=1 << 14)
def _recorded_key(folder: Path) -> Any:
    try:
        run = Run(folder)
    except RunError:
        return None
    return json.loads(_key(run.config, run.summary.get("data_hash"), run.summary.get("parent")))
