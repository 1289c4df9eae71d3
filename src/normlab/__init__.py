"""Will this Transformer train at this depth, and if not, which layer failed, when and why?"""

# Under private names, so that an editor's completion offers only what is public.
import importlib as _importlib
import typing as _typing

from normlab.errors import NormlabError

if _typing.TYPE_CHECKING:
    from normlab.api.ablating import ablate
    from normlab.api.comparing import compare
    from normlab.api.explaining import explain
    from normlab.api.exporting import export
    from normlab.api.inspecting import inspect
    from normlab.api.models import build_model, load_model
    from normlab.api.scanning import scan
    from normlab.api.searching import frontier
    from normlab.api.training import sweep, train
    from normlab.external.probe import Probe
    from normlab.judge.loading import load_runs
    from normlab.model.attentions.base import Attention
    from normlab.model.ffn import FeedForward
    from normlab.model.folding import fold_norms
    from normlab.model.norms.base import Norm
    from normlab.model.parametrizations.base import Parametrization, Scaling
    from normlab.model.placements.base import Connection, Placement, Site
    from normlab.model.shortcuts.base import Shortcut
    from normlab.probe.statistic import Statistic
    from normlab.runs import Run

__version__ = "0.2.0"
__all__ = [
    "Attention",
    "Connection",
    "FeedForward",
    "Norm",
    "NormlabError",
    "Parametrization",
    "Placement",
    "Probe",
    "Run",
    "Scaling",
    "Shortcut",
    "Site",
    "Statistic",
    "ablate",
    "build_model",
    "compare",
    "explain",
    "export",
    "fold_norms",
    "frontier",
    "inspect",
    "load_model",
    "load_runs",
    "scan",
    "sweep",
    "train",
]

# Resolved on first use, so that importing normlab does not import torch.
_HOMES = {
    "Attention": "normlab.model.attentions.base",
    "Connection": "normlab.model.placements.base",
    "FeedForward": "normlab.model.ffn",
    "Norm": "normlab.model.norms.base",
    "Parametrization": "normlab.model.parametrizations.base",
    "Scaling": "normlab.model.parametrizations.base",
    "Placement": "normlab.model.placements.base",
    "Probe": "normlab.external.probe",
    "Run": "normlab.runs",
    "Shortcut": "normlab.model.shortcuts.base",
    "Site": "normlab.model.placements.base",
    "Statistic": "normlab.probe.statistic",
    "build_model": "normlab.api.models",
    "fold_norms": "normlab.model.folding",
    "load_model": "normlab.api.models",
    "load_runs": "normlab.judge.loading",
    "ablate": "normlab.api.ablating",
    "compare": "normlab.api.comparing",
    "explain": "normlab.api.explaining",
    "export": "normlab.api.exporting",
    "frontier": "normlab.api.searching",
    "inspect": "normlab.api.inspecting",
    "scan": "normlab.api.scanning",
    "sweep": "normlab.api.training",
    "train": "normlab.api.training",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> _typing.Any:
    if name == "integrations":
        return _importlib.import_module("normlab.integrations")
    if name not in _HOMES:
        raise AttributeError(f"module 'normlab' has no attribute {name!r}")
    if _HOMES[name].startswith("normlab.api."):
        with _importlib.import_module("normlab.api").leaving_no_trace():
            _importlib.import_module(_HOMES[name])
    return getattr(_importlib.import_module(_HOMES[name]), name)
