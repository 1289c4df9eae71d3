"""The one picture of a comparison: who learns, and where the gradient goes."""

from normlab.errors import RunError
from normlab.report.figures import canvas
from normlab.report.figures.canvas import Plot, Runs, Styles
from normlab.report.figures.curves import curves_of, draw_curves
from normlab.report.figures.layers import draw_profiles, profiles_of, when


@canvas.style()
def overview(runs: Runs) -> Plot:
    """The loss against the floor, beside the last gradient against depth."""
    run_set = canvas.run_set_of(runs)
    curves, profiles = curves_of(run_set, "loss"), profiles_of(run_set, "grad_norm", None)
    if not curves or not profiles:
        raise RunError("No run has a loss and per-layer gradients on record.")
    styles = Styles(run_set)
    figure, (left, right) = canvas.panels(2)
    figure.set_size_inches(9, 3.5)
    rows = draw_curves(left, run_set, styles, "loss", curves, list(curves))
    rows += draw_profiles(right, run_set, styles, "grad_norm", profiles)
    left.set_title("Loss over time")
    right.set_title(f"Gradient norm of each block, {when(profiles)}")
    styles.legend(figure)
    return Plot(figure, rows)
