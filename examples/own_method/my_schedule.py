def drop(step, warmup, steps, factor):
    """The full rate, and `factor` of it for the last fifth of the run."""
    return factor if step > 0.8 * steps else 1.0
