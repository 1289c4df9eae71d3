"""The user's own code behind a run's methods: its files, and a hash of the part that the method uses."""

import ast
import hashlib
import importlib.util
import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from normlab.config import Config, Method

# With these, code can reach any definition without naming it.
_REFLECTION = {"globals", "eval", "exec", "__subclasses__", "getmembers"}


@dataclass(frozen=True)
class Plugin:
    target: str
    hash: str
    sources: dict[str, bytes]
    """By the file's path from the folder that it is imported from."""


@dataclass(frozen=True)
class _Statement:
    defines: str | None
    """None for a statement that may have other effects, and so always counts."""
    mentions: frozenset[str]
    decorators: frozenset[str]
    text: str


def plugins_of(config: Config) -> dict[str, Plugin]:
    return {method.group: _plugin(method) for method in config.methods if method.own}


def _plugin(method: Method) -> Plugin:
    sources = _sources(method.target)
    statements = [statement for source in sources.values() for statement in _statements(source)]
    defined = {one.defines for one in statements if not one.text.startswith("Import")}
    wanted = set(re.findall(r"\w+", f"{method.target} {method.params}"))

    def counts(one: _Statement) -> bool:
        # A decorator of the user's own may enter the class in a registry.
        named = one.defines is None or one.defines in wanted
        return named or bool(one.decorators & defined or wanted & _REFLECTION)

    # Names are matched across files and scopes alike, which can only count too much.
    used = list(filter(counts, statements))
    while more := {name for one in used for name in one.mentions} - wanted:
        wanted |= more
        used = list(filter(counts, statements))
    traits = method.about.optimizer.model_dump_json(exclude_defaults=True, exclude={"rate_scale"})
    content = "\0".join([method.target, traits, *(one.text for one in used)])
    return Plugin(method.target, hashlib.sha256(content.encode()).hexdigest()[:16], sources)


@lru_cache(maxsize=256)
def _statements(source: bytes) -> list[_Statement]:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        # Importing it will say what is wrong.
        return [_Statement(None, frozenset(), frozenset(), source.hex())]
    found = []
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = None if alias.name == "*" else alias.asname or alias.name.partition(".")[0]
                text = f"Import {getattr(node, 'level', 0)} {getattr(node, 'module', '')} {_dump(alias)}"
                found.append(_Statement(name, frozenset({alias.name}), frozenset(), text))
        elif not (_is_docstring(node) or ast.unparse(node).startswith("if __name__ == '__main__':")):
            decorators = _mentions(*getattr(node, "decorator_list", ()))
            found.append(_Statement(_defined_by(node), _mentions(node), decorators, _dump(node)))
    return found


def _defined_by(node: ast.stmt) -> str | None:
    match node:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return None if any(isinstance(part, ast.Call) for part in ast.walk(node)) else name
    return None


def _mentions(*nodes: ast.AST) -> frozenset[str]:
    """Names, attributes and strings: a string may be an argument of getattr."""
    parts = (part for node in nodes for part in ast.walk(node))
    fields = (value for part in parts for _, value in ast.iter_fields(part))
    return frozenset(value for value in fields if isinstance(value, str))


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _dump(node: Any) -> str:
    """Like ast.dump, without docstrings, and without the empty parts in which Python's versions differ."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return "f" + _dump([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, ast.AST):
        fields = [f"{name}={text}" for name, value in ast.iter_fields(node) if (text := _dump(value))]
        return f"{type(node).__name__}({','.join(fields)})"
    if isinstance(node, list):
        return "".join(f"[{_dump(item)}]" for item in node if not _is_docstring(item))
    return "" if node is None else ascii(node)


def _sources(target: str) -> dict[str, bytes]:
    """A user's module, with the modules from its folder that it imports. Nothing is run to find them."""
    top = re.split(r"[.:]", target)[0]
    if top in ("normlab", "torch") or not top.isidentifier():
        return {}
    spec = importlib.util.find_spec(top) if top not in sys.modules else sys.modules[top].__spec__
    if spec is None:
        return {}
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
    return dict(sorted((path.relative_to(root).as_posix(), path.read_bytes()) for path in found))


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
