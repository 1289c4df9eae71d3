"""The thresholds behind outcomes and findings."""

from normlab.config.section import Positive, Section


class Thresholds(Section):
    margin: Positive = 0.3
