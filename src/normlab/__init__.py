"""Will this Transformer train at this depth, and if not, which layer failed, when and why?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from normlab.errors import NormlabError

if TYPE_CHECKING:
    from normlab.api import build_model, load_model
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
    "build_model",
    "fold_norms",
    "load_model",
    "load_runs",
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
    "build_model": "normlab.api",
    "fold_norms": "normlab.model.folding",
    "load_model": "normlab.api",
    "load_runs": "normlab.judge.loading",
}


def __getattr__(name: str) -> Any:
    if name == "integrations":
        return import_module("normlab.integrations")
    if name not in _HOMES:
        raise AttributeError(f"module 'normlab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
