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
from normlab.runs.watch import Watch

Lineage = Mapping[str, Any] | None
_USUAL = {"shortcut": "identity", "attention": "standard", "objective": "mlm"}
# A recipe's name stands for the choices that come with it, and the default recipe needs no name.
_IN_SLUG: dict[str, tuple[str, ...]] = {"stable": (), "classic": ("optimizer", "parametrization")}


def code_hash(config: Config) -> str:
    """While the run trains, it also covers every file that the user's methods have loaded so far."""
    return Watch.active.code_hash if Watch.active else _named_code(config)


def _named_code(config: Config) -> str:
    return code_hash_of(NUMERICS, {group: plugin.hash for group, plugin in plugins_of(config).items()})


def run_name(config: Config, data_hash: str, parent: Lineage = None) -> str:
    content = json.dumps([_key(config.flat(), data_hash, parent), _named_code(config)])
    later = _IN_SLUG.get(config.recipe, ("recipe",))
    usual = _USUAL | {key: NEUTRAL[key] for key in later}
    return f"{_slug(config, parent, usual, f'{config.lr:.3g}'.replace('e-0', 'e-'))}-{_short(content)}"


def run_folder(
    out: Path, config: Config, data_hash: str, parent: Lineage, notify: Callable[[str], None]
) -> Path:
    """Where this run lies or will lie: the folder with its settings, text and code, or else a free name."""
    path, code, own = out / run_name(config, data_hash, parent), _named_code(config), has_own_code(config)
    if not out.is_dir() or (path.exists() and not own):
        return path
    # What the user's methods load is known only once they run, so several versions may ask for one name.
    slug, _, first = path.name.rpartition("-")
    names = chain([path.name], (f"{slug}-{_short(f'{first} {number}')}" for number in count(1)))
    alike = []
    while (path := out / next(names)).exists() and any(item.name != LOCK for item in path.iterdir()):
        alike.append(path)
    # Release 0.1 named its folders otherwise, and a setting of 1 gives another hash than one of 1.0.
    folders = _folders_by_slug(out.absolute(), out.stat().st_mtime_ns)
    slugs = dict.fromkeys([slug, _slug(config, parent, _USUAL, f"{config.lr:.3g}".replace("-", ""))])
    if namesakes := [out / name for one in slugs for name in folders.get(one, ())]:
        key = json.loads(_key(config.flat(), data_hash, parent))
        alike += [folder for folder in namesakes if _recorded(folder.absolute())[0] == key]
    notes = {}
    for folder in dict.fromkeys(alike):
        if own and (loaded := Loaded.of(folder)):
            if not (changed := loaded.changed(code) or ("The code" if loaded.mixed else None)):
                return folder
            notes[out] = (
                f"{changed} has changed since an earlier run with these settings, so a new one is trained."
            )
        elif not own and _recorded(folder.absolute())[1] == code:
            return folder
        else:
            notes[folder] = (
                f"{folder} has the same settings and text, but was trained by different code, or by a release that "
                "kept no record of what your method loads. That folder is kept, and this run is trained again."
            )
    for note in notes.values():
        notify(note)
    return path


def _key(settings: Mapping[str, Any], data_hash: Any, parent: Lineage) -> str:
    return json.dumps([deciding_settings(settings), data_hash, parent], sort_keys=True, default=str)


def _slug(config: Config, parent: Lineage, usual: Mapping[str, str], rate: str) -> str:
    settings = config.flat()
    words = [config.placement.name, config.norm.name]
    words += [
        f"{key}_{settings[key]}" if key in _USUAL else settings[key]
        for key in usual
        if settings[key] != usual[key]
    ]
    words = [re.sub(r"[^\w.]", "", word, flags=re.ASCII)[:24] for word in words]
    words += [f"d{config.depth}", f"lr{rate.replace('+', '')}", f"s{config.seed}"]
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
def _recorded(folder: Path) -> tuple[Any, str | None]:
    """A folder's key and code hash. Only the hash of a run with the user's own methods can change."""
    try:
        run = Run(folder)
    except RunError:
        return None, None
    key = _key(run.config, run.summary.get("data_hash"), run.summary.get("parent"))
    return json.loads(key), run.summary.get("code_hash")
