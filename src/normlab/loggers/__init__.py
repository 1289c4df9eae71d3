"""Mirrors of a run's record in TensorBoard and W&B."""

from normlab.loggers.mirror import Mirrors, fill_mirrors, open_mirrors

__all__ = ["Mirrors", "fill_mirrors", "open_mirrors"]
