"""Where in the stack something is built."""

from dataclasses import dataclass

from normlab.config import Config

BRANCHES = ("attn", "ffn")
"""A block's sub-layers in order, as the names of their modules and of their recorded columns begin."""


@dataclass(frozen=True)
class Place:
    """One sub-layer. A placement and a parametrisation are built at layer == depth, after the last block."""

    config: Config
    layer: int
    """The block, from 0 on the input side."""
    sublayer: int = 0
    """Its index in BRANCHES."""

    @property
    def index(self) -> int:
        """The sub-layer's place among those of all blocks, from 0."""
        return len(BRANCHES) * self.layer + self.sublayer

    @property
    def branch(self) -> str:
        return BRANCHES[self.sublayer]

    @property
    def steps(self) -> int:
        return self.config.steps

    @property
    def depth(self) -> int:
        return self.config.depth

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def heads(self) -> int:
        return self.config.heads
