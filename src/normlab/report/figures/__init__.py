"""Figures for print. Each function takes runs and returns a `Plot`: the figure and the numbers behind it.

    runs = normlab.load_runs("results/runs")
    figures.over_time(runs, "loss").save(Path("paper/loss"))    # loss.pdf, loss.png and loss.csv

Runs that differ only in their seed are drawn as one, and a method has the colour that the page gives it.
"""

from normlab.report.figures.canvas import Plot
from normlab.report.figures.curves import over_time
from normlab.report.figures.layers import against_depth, heat_maps
from normlab.report.figures.overview import overview
from normlab.report.figures.sweeps import frontier, loss_against, stability_map

__all__ = [
    "Plot",
    "against_depth",
    "frontier",
    "heat_maps",
    "loss_against",
    "over_time",
    "overview",
    "stability_map",
]
