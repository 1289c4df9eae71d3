"""A run's name: a readable slug and a hash of all that decides its record."""

import ast
import hashlib
import importlib.util
import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

from normlab.config import EXECUTION_KEYS, Config

_PACKAGE = Path(__file__).resolve().parents[1]
_DECIDING_PACKAGES = ("model", "data", "probe", "train")
# These say when a run is probed and when it is stopped as dead.
_DECIDING_FILES = ("config/schema.py", "config/probe.py", "judge/record.py", "judge/outcome.py")
_USUAL = {"shortcut": "identity", "attention": "standard", "objective": "mlm"}


def deciding_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in EXECUTION_KEYS}


def run_name(config: Config, data_hash: str, parent: dict[str, Any] | None = None) -> str:
    settings = deciding_settings(config.flat())
    content = json.dumps([settings, data_hash, code_hash(config), parent], sort_keys=True)
    words = [config.placement.name, config.norm.name]
    words += [f"{key}_{settings[key]}" for key, usual in _USUAL.items() if settings[key] != usual]
    words += [f"d{config.depth}", f"lr{config.lr:.3g}", f"s{config.seed}"]
    words += [f"from{parent['step']}"] if parent else []
    slug = "-".join(re.sub(r"[^\w.]", "", word, flags=re.ASCII)[:24] for word in words)
    return f"{slug}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"


def code_hash(config: Config) -> str:
    plugins = sorted({path for method in config.methods for path in _plugin_files(method.target)})
    parts = [own_code(), *(_meaning(path.read_bytes()) for path in plugins)]
    parts += [method.target for method in config.methods if not method.target.startswith("normlab.")]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@cache
def own_code() -> str:
    """Read once, as a process runs the code that it imported however the files change afterwards."""
    paths = [path for package in _DECIDING_PACKAGES for path in (_PACKAGE / package).rglob("*.py")]
    paths += [_PACKAGE / name for name in _DECIDING_FILES]
    return "\0".join(_meaning(path.read_bytes()) for path in sorted(paths, key=Path.as_posix))


def _meaning(source: bytes) -> str:
    """The source without its comments, docstrings and layout."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # Importing it will say what is wrong.
        return source.hex()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [s for s in body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return ast.dump(tree)


def _plugin_files(target: str) -> set[Path]:
    """A user's module, with the modules from its folder that it imports. Nothing is run to find them."""
    top = re.split(r"[.:]", target)[0]
    if top in ("normlab", "torch") or not top.isidentifier():
        return set()
    spec = importlib.util.find_spec(top) if top not in sys.modules else sys.modules[top].__spec__
    if spec is None:
        return set()
    if spec.submodule_search_locations:
        root = Path(next(iter(spec.submodule_search_locations))).parent
    else:
        root = Path(str(spec.origin)).parent
    found: set[Path] = set()
    waiting = [target.replace(":", ".")]
    while waiting:
        parts = waiting.pop().split(".")
        for length in range(1, len(parts) + 1):
            stem = root.joinpath(*parts[:length])
            for path in (stem.with_name(stem.name + ".py"), stem / "__init__.py"):
                if path.is_file() and path not in found:
                    found.add(path)
                    # Beside an installed package lie all the others, which are not the user's code.
                    names = _imports(path, ".".join(path.parent.relative_to(root).parts))
                    waiting += [n for n in names if root.name != "site-packages" or n.split(".")[0] == top]
    return found


def _imports(path: Path, package: str) -> list[str]:
    names = []
    try:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{module}.{alias.name}" for alias in node.names]
    except (SyntaxError, ValueError, ImportError):
        return []
    return [name for name in names if name.split(".")[0] != "normlab"]
