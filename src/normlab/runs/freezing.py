"""A class or function that no worker can import, such as a notebook's, frozen with all that it uses."""

import hashlib
import inspect
import io
import linecache
import marshal
import pickle
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from normlab.config.method import FrozenCode

# These tell where a cell lies and what else the process has done, but not what the code does.
_INCIDENTAL = {"__file__", "__firstlineno__", "__slotnames__", "__annotations__", "_cloudpickle_submodules"}
_OF_CODE = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)


class _Copier(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.functions: list[FunctionType] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle would drop the file's name, which tracebacks and the watch on loads go by.
            return marshal.loads, (marshal.dumps(obj),)
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented:
            return reduced
        if isinstance(obj, FunctionType):
            self.functions.append(obj)
        elif isinstance(obj, type) and len(reduced) > 2:
            # Without the random id, by which loading would find the user's own class and overwrite its methods.
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


class _Fingerprinter(_Copier):
    """Writes the same bytes for the same code in any process. They cannot be loaded."""

    def persistent_id(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        if type(obj) is str:
            # Pickle tells equal strings apart by their address.
            return int.from_bytes(b"s" + obj.encode(errors="surrogatepass"))
        if type(obj) is CodeType:
            return [getattr(obj, name) for name in _OF_CODE]
        if type(obj) in (set, frozenset) and all(type(one) in (str, int, float) for one in obj):
            return sorted(obj, key=repr)
        if type(obj) is dict and _INCIDENTAL & obj.keys():
            return {key: value for key, value in obj.items() if key not in _INCIDENTAL}
        if torch and isinstance(obj, torch.Tensor):
            entries = obj.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            return [type(obj), str(obj.dtype), tuple(obj.shape), obj.requires_grad, entries]
        return None


def freeze(obj: Any) -> FrozenCode:
    """With the functions, classes and values of its own module that it names, as they are now."""
    copy, marks = io.BytesIO(), io.BytesIO()
    with _by_value(sys.modules.get(obj.__module__)):
        (copier := _Copier(copy)).dump(obj)
        _Fingerprinter(marks).dump(obj)
    source = "\n\n".join(dict.fromkeys(_sources(copier.functions)))
    files = {function.__code__.co_filename for function in copier.functions}
    return FrozenCode(
        pickled=copy.getvalue(),
        fingerprint=hashlib.sha256(marks.getvalue() + ascii(source).encode()).hexdigest()[:16],
        source=source,
        cells={name: linecache.getlines(name) for name in files if not Path(name).is_file()},
    )


def thaw(code: FrozenCode) -> Any:
    for name, lines in code.cells.items():
        # For tracebacks.
        linecache.cache.setdefault(name, (sum(map(len, lines)), None, lines, name))
    return pickle.loads(code.pickled)


@contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    """The module's file may have been edited since it was imported, or lie where no worker looks."""
    if module is None or module.__name__ in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _sources(functions: list[FunctionType]) -> Iterator[str]:
    """For the run's record: each function, and the numbers that it takes from around it."""
    for function in functions:
        with suppress(OSError, ValueError):
            text = textwrap.dedent(inspect.getsource(function.__code__))
            around = inspect.getclosurevars(function)
            for name, value in sorted({**around.globals, **around.nonlocals}.items()):
                if isinstance(value, int | float):
                    yield f"{name} = {value!r}"
            yield f"# {function.__qualname__}\n{text}"
