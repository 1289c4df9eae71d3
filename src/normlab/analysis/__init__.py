"""Pure functions of recorded runs. Needs no torch, so old runs can be judged again under better rules."""

from normlab.analysis.findings import Finding
from normlab.analysis.outcome import OUTCOMES, Verdict, collapsed, forecast, has_blown_up, is_dead, judge
from normlab.analysis.words import name_layers

__all__ = [
    "OUTCOMES",
    "Finding",
    "Verdict",
    "collapsed",
    "forecast",
    "has_blown_up",
    "is_dead",
    "judge",
    "name_layers",
]
