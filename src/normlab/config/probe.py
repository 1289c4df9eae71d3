"""How often and on how much text the layers are measured."""

from normlab.config.section import Section, Whole


class ProbeConfig(Section):
    every: Whole
