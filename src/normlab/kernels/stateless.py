"""Whether a model's Python code does the same at every call, so that one trace of it serves a whole run.

It does if no code after `__init__` assigns to an attribute or a global, and none can reach a list, a generator or
any other thing that changes. Parameters and buffers may change: a program reads them anew. In doubt the answer is no.
"""

import builtins
import dis
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

_TRUSTED = ("normlab", "torch", "math", "builtins")
_CONSTANT = (type(None), bool, int, float, str, slice, torch.dtype, Tensor)
_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "IMPORT_NAME"}
# Other ways to change state, or to read what differs from call to call.
_SUSPECT = {
    *("setattr", "getattr", "vars", "globals", "eval", "exec", "open", "print", "train", "apply", "batch"),
    *(
        "register_buffer",
        "register_parameter",
        "add_module",
        "__dict__",
        "__setattr__",
        "_buffers",
        "_parameters",
    ),
    *("register_hook", "initial_seed", "random"),
}
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def is_shipped(thing: Any) -> bool:
    """Of a class, a function or a Python module. Ours keep what changes in buffers, as compiling needs too."""
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
    return name.partition(".")[0] in _TRUSTED


def is_stateless(model: nn.Module) -> bool:
    seen: set[int] = set()
    return all(_is_inert(module, seen) for module in model.modules())


def _is_inert(thing: Any, seen: set[int]) -> bool:
    if isinstance(thing, _CONSTANT) or id(thing) in seen:
        return True
    seen.add(id(thing))
    if isinstance(thing, ModuleType | BuiltinFunctionType):
        return is_shipped(thing)
    if isinstance(thing, type | FunctionType) and is_shipped(thing):
        return True
    reachable = _reachable(thing)
    return reachable is not None and all(_is_inert(one, seen) for one in reachable)


def _reachable(thing: Any) -> list[Any] | None:
    """What code can get at through this. None if it can change by itself."""
    if isinstance(thing, tuple):
        return list(thing)
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, FunctionType):
        return _used_by(thing)
    if isinstance(thing, type):
        own = [
            member
            for name, member in vars(thing).items()
            if not name.startswith(("__init__", "__annotate"))
            and (isinstance(member, FunctionType) or not name.startswith("__"))
        ]
        return [*thing.__bases__, *own]
    if isinstance(thing, nn.Module):
        own = [value for name, value in vars(thing).items() if name not in _OF_EVERY_MODULE]
        # A user may have handed one of our classes a function of their own.
        return [type(thing), *(filter(callable, own) if is_shipped(type(thing)) else own)]
    # Such as the site.
    return [] if type(thing).__module__.startswith("normlab.") else None


def _used_by(function: FunctionType) -> list[Any] | None:
    try:
        found = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        # One of its variables has no value yet.
        return None
    found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        instructions = list(dis.get_instructions(code))
        if _SUSPECT.intersection(code.co_names) or any(one.opname in _STORES for one in instructions):
            return None
        if any(one.opname == "STORE_DEREF" and one.argval in code.co_freevars for one in instructions):
            return None
        names = (one.argval for one in instructions if one.opname == "LOAD_GLOBAL")
        found += [function.__globals__.get(name, vars(builtins).get(name)) for name in names]
    return found
