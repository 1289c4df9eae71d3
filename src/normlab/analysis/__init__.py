"""Pure functions of recorded runs. Needs no torch, so old runs can be judged again under better rules."""

from normlab.analysis.comparison import Comparison, RateSweep, compare
from normlab.analysis.explanation import Event, Explanation, explain
from normlab.analysis.factors import differing_keys, settings_table
from normlab.analysis.groups import ENDINGS, Difference, Group, difference, ending
from normlab.analysis.intervals import Interval, interval, paired_difference, t_quantile
from normlab.analysis.outcome import OUTCOMES, Verdict, has_blown_up, is_dead, judge
from normlab.analysis.prospects import collapsed, forecast
from normlab.analysis.signs import Finding
from normlab.analysis.suggestions import Suggestion
from normlab.analysis.words import name_layers

__all__ = [
    "ENDINGS",
    "OUTCOMES",
    "Comparison",
    "Difference",
    "Event",
    "Explanation",
    "Finding",
    "Group",
    "Interval",
    "RateSweep",
    "Suggestion",
    "Verdict",
    "collapsed",
    "compare",
    "difference",
    "differing_keys",
    "ending",
    "explain",
    "forecast",
    "has_blown_up",
    "interval",
    "is_dead",
    "judge",
    "name_layers",
    "paired_difference",
    "settings_table",
    "t_quantile",
]
