"""The standard parametrisation, and the interface of the others."""

from dataclasses import dataclass

from normlab.model.place import Place


@dataclass(frozen=True)
class Role:
    """What a parameter is."""

    kind: str
    """embedding, head, norm or bias; qkv, out, ffn_in or ffn_out; and for what a method adds, own_matrix if it
    is a linear layer's weight and else own."""
    in_block: bool
    decays: bool
    matrices: int = 0
    """For the weight of a linear layer in a block: how many matrices it holds, one above the other."""
    on_stream: bool = False
    """It belongs to a norm that the stream itself passes through, as in Post-LN."""


@dataclass(frozen=True)
class Scaling:
    """Factors on the optimiser's settings for one role."""

    lr: float = 1.0
    weight_decay: float = 1.0
    eps: float = 1.0


class Parametrization:
    """Built as `Parametrization(site, **parameters)`. Every factor is 1 unless a subclass says otherwise."""

    attention_scale: float = 1.0
    """On the attention logits, after their division by the root of the head's width."""
    head_scale: float = 1.0
    """On the head's input."""

    def __init__(self, site: Place) -> None:
        self.site = site

    def init_scale(self, role: str, shape: tuple[int, int]) -> float:
        """On the initial std of a block's matrix, or of the head's."""
        return 1.0

    def branch_scale(self, normed_stream: bool) -> float:
        """On each branch's output. `normed_stream` says whether the stream passes through any norm."""
        return 1.0

    def scaling(self, role: Role, update: str, normed_stream: bool) -> Scaling:
        """`update` is what the optimiser of this role declares: sign, orthogonal, gradient or relative."""
        return Scaling()
