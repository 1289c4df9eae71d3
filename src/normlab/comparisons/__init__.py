"""Many runs: groups of seeds, their intervals, rankings and frontiers. Needs no torch."""

from normlab.comparisons.comparison import Comparison, compare
from normlab.comparisons.differences import corrected
from normlab.comparisons.factors import differing_keys, settings_table
from normlab.comparisons.groups import ENDINGS, Difference, Group, difference, ending
from normlab.comparisons.intervals import Interval, interval, paired_difference, t_quantile
from normlab.comparisons.rates import RateSweep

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
