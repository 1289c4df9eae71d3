"""The run folder's format, written and read in one place."""

from normlab.runs.reader import Run, survey
from normlab.runs.writer import RunWriter

__all__ = ["Run", "RunWriter", "survey"]
