"""Many runs: groups of seeds, their intervals, rankings and frontiers. Needs no torch."""

from normlab.compare.comparison import Comparison, compare
from normlab.compare.differences import corrected
from normlab.compare.factors import differing_keys, settings_table
from normlab.compare.groups import ENDINGS, Difference, Group, difference, ending
from normlab.compare.intervals import Interval, interval, paired_difference, t_quantile
from normlab.compare.rates import RateSweep

__all__ = [
    "ENDINGS",
    "Comparison",
    "Difference",
    "Group",
    "Interval",
    "RateSweep",
    "compare",
    "corrected",
    "difference",
    "differing_keys",
    "ending",
    "interval",
    "paired_difference",
    "settings_table",
    "t_quantile",
]
