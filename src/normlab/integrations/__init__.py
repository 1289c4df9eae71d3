"""Callbacks and exported models for other frameworks. Each module needs its framework installed."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """So that `import normlab` is all that the one line needs, and imports no framework."""
    if name not in ("lightning", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
