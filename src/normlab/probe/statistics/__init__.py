"""The shipped statistics. A new file here is found by itself; scripts/manual.py then adds it to the manual."""

from importlib import import_module
from pkgutil import iter_modules

from normlab.probe.statistic import DEFAULTS

__all__ = ["DEFAULTS"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
