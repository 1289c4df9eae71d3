"""Methods that are given as Python objects, as in `norm=MyNorm`. Their signature stands in for a YAML."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Container, Iterator
from typing import Any

from normlab.config import METHOD_GROUPS, Config, Method, search_path
from normlab.config.search_path import GivenMethod
from normlab.errors import ConfigError
from normlab.runs.freezing import freeze, thaw
from normlab.runs.plugins import is_library
from normlab.runs.reader import Run

KNOWN: dict[tuple[str, str, str], GivenMethod] = {}
"""Every version that this process was given, by group, name and target."""
LOADED: dict[str, Any] = {}
"""By target: the object itself while it is as it was frozen, and else a copy."""
_ORIGINALS: dict[str, Any] = {}

# What normlab passes itself: so many first arguments where that is not one, and these keywords.
_POSITIONAL = {"schedule": 3, "statistic": 0, "model": 3}
_PASSED = {"optimizer": ("lr", "weight_decay")}
_PLAIN = (bool, int, float, str, type(None))


def resolve(method: Method) -> Any:
    """The class or function that a method names."""
    if method.code is None:
        return pkgutil.resolve_name(method.target)
    if method.target not in LOADED:
        LOADED[method.target] = thaw(method.code)
    return LOADED[method.target]


def give(group: str, obj: Any, taken: Container[str] = (), name: str | None = None) -> GivenMethod | str:
    """The object as it is now, under its own name if that is free. A shipped class gives its option's name."""
    if not (inspect.isclass(obj) or inspect.isfunction(obj)):
        raise ConfigError(
            f"{group}= takes a name, a class or a function, and not a {type(obj).__name__} object. normlab builds "
            f"it itself; set its parameters as {group}__NAME=VALUE."
        )
    if len(shipped := list(_options_of(group, obj))) == 1:
        return shipped[0]
    stem, number = re.sub(r"\W", "", obj.__name__), 1
    name = name or stem
    while name in taken:
        name = f"{stem}_{(number := number + 1)}"
    target, code = f"{obj.__module__}:{obj.__qualname__}", None
    file = getattr(sys.modules.get(obj.__module__), "__file__", None)
    if obj.__module__ == "__main__" or "<" in target or not (file and is_library(file)):
        try:
            code = freeze(obj)
        except Exception as error:  # Pickling runs the user's code.
            raise ConfigError(
                f"{group}={name} cannot be copied to the process that trains, because of something that it uses: "
                f"{error}. Create that inside {name}, or move both into a module."
            ) from error
        target += f"@{code.fingerprint}"
        LOADED[target] = _ORIGINALS[target] = obj
    given = GivenMethod(group, name, {"_target_": target, **_content(group, obj)}, code)
    KNOWN[group, name, target] = given
    return given


def in_main(name: str) -> Any:
    """The class or function that the notebook or script has under this name, if it has one."""
    found = vars(sys.modules["__main__"]).get(name)
    return found if inspect.isclass(found) or inspect.isfunction(found) else None


def recalled(run: Run, apart: Container[str] = (), strict: bool = True) -> Iterator[GivenMethod]:
    """The objects that a run was given, as they were then. No code is ever taken from its folder."""
    for group, plugin in run.summary.get("plugins", {}).items():
        if group in apart or group not in METHOD_GROUPS:
            continue
        name, target = str(run.config.get(group)), plugin["target"]
        path, _, fingerprint = target.partition("@")
        LOADED.pop(target, None)
        if obj := _ORIGINALS.get(target) or (":" in path and in_main(path.partition(":")[2])):
            # Registers it again only if it has not changed.
            give(group, obj, name=name)
        if known := KNOWN.get((group, name, target)):
            yield known
        elif fingerprint and strict:
            raise ConfigError(
                f"{run.path} was trained from Python with {group}={name}, which this process does not have in "
                f"that version. Define it as it was (the run's plugins/ folder has its source), and call normlab "
                f"from there. To go on with today's version, add {group}={name} to the call."
            )


def _options_of(group: str, obj: Any) -> Iterator[str]:
    for name, path in search_path.shipped(group).items():
        target = search_path.read_yaml(path).get("_target_", "")
        if target.endswith(f".{obj.__name__}") and pkgutil.resolve_name(target) is obj:
            yield name


def _content(group: str, obj: Any) -> dict[str, Any]:
    """What a YAML would hold. A subclass of a shipped method starts from that one's."""
    inherited = _inherited(group, obj)
    about = {k: v for k, v in inherited.pop("about", {}).items() if k not in ("label", "formula", "origin")}
    about |= getattr(obj, "about", {})
    arguments = list(inspect.signature(obj).parameters.values())
    takes_any = any(one.kind is one.VAR_KEYWORD for one in arguments)
    named = {
        one.name: one.default
        for one in arguments[_POSITIONAL.get(group, 1) :]
        if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
    }
    traits = about.get("optimizer", {})
    passed = [*_PASSED.get(group, ()), *["betas", "eps"] * bool(traits.get("adam"))]
    passed += ["fused"] * bool(traits.get("fused"))
    # The attention's branch applies all but `fused` itself.
    params = {
        key: value
        for key, value in inherited.items()
        if takes_any or key in named or (group == "attention" and key != "fused")
    }
    is_ours = inspect.isclass(obj) and getattr(obj.__init__, "__module__", "").startswith("normlab.")
    for key, default in named.items():
        if key in passed:
            continue
        if default is inspect.Parameter.empty:
            # A model that asks for `heads` or `seq_len` gets the run's.
            params.setdefault(
                key, f"${{{key}}}" if group == "model" and key in Config.model_fields else "???"
            )
        elif not is_ours and _is_plain(default):
            params[key] = list(default) if isinstance(default, tuple) else default
    limits = {key: limit for key, limit in about.get("limits", {}).items() if key in params}
    return params | {"about": about | {"limits": limits}}


def _inherited(group: str, obj: Any) -> dict[str, Any]:
    # What an optimiser's YAML promises, such as working entry by entry, need not hold for a subclass.
    bases = obj.__mro__ if inspect.isclass(obj) and group != "optimizer" else ()
    options = [
        name for base in bases if base.__module__.startswith("normlab.") for name in _options_of(group, base)
    ]
    if not (options := options + ["standard"] * (group == "attention")):
        return {}
    content = search_path.read_yaml(search_path.shipped(group)[options[0]])
    return {key: value for key, value in content.items() if key != "_target_"}


def _is_plain(value: Any) -> bool:
    entries = value if isinstance(value, tuple | list) else [value]
    return all(
        type(one) in _PLAIN and "${" not in str(one) and str(one) not in ("inf", "-inf", "nan")
        for one in entries
    )
