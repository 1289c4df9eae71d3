"""Which of a foreign block's parameters do what, told from their names. What is not certain gets no role."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from normlab.model.block import Block
from normlab.probe.passes import outermost_norms

_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_ATTENTION_ROLES = {
    "query": re.compile(r"(w_?|to_)?(q|query)(_proj|_lin)?"),
    "key": re.compile(r"(w_?|to_)?(k|key)(_proj|_lin)?"),
    "value": re.compile(r"(w_?|to_)?(v|value)(_proj|_lin)?"),
    "out": re.compile(r"(w_?|to_)?(o|out)(_proj|_lin)?|(c_)?proj|dense"),
}
_FFN_OUT = re.compile(r"down(_proj)?|wo")
# Fused projections that are known to hold three plain thirds. Others interleave the heads.
_THIRDS = ("in_proj", "c_attn")


@dataclass(frozen=True)
class Matrix:
    role: str
    parameter: nn.Parameter
    cut: Callable[[Tensor], Tensor] = Tensor.detach
    """Takes this matrix out of the parameter, or out of its gradient."""


@dataclass(frozen=True)
class Anatomy:
    attention: list[nn.Parameter]
    ffn: list[nn.Parameter]
    rest: list[nn.Parameter]
    matrices: list[Matrix]


def dissect(block: nn.Module, seen: set[nn.Parameter]) -> Anatomy:
    """Parameters in `seen` belong to an earlier block; this block's are added to it."""
    own = {p: name for name, p in block.named_parameters() if p not in seen}
    seen.update(own)
    in_norms = {p for norm in outermost_norms(block) for p in norm.parameters()}
    in_attention: set[nn.Parameter] = set()
    in_layers: set[nn.Parameter] = set()
    for name, module in block.named_modules():
        # A norm or a gate may be named after the attention that it serves.
        if any(p.ndim >= 2 for p in module.parameters()):
            if name and _ATTENTION.search(f"{name} {type(module).__name__}"):
                in_attention.update(module.parameters())
            if any(p.ndim >= 2 for p in module.parameters(recurse=False)):
                in_layers.update(module.parameters(recurse=False))
    attention = [p for p in own if p in in_attention and p not in in_norms]
    ffn = [p for p in own if p in in_layers and p not in in_attention and p not in in_norms]
    in_branches = {*attention, *ffn}
    rest = [p for p in own if p not in in_branches]

    thirds = ("qkv",) if isinstance(block, Block) else _THIRDS
    matrices = [
        m for p in attention if p.ndim >= 2 for m in _attention_matrices(p, _layer_name(own[p]), thirds)
    ]
    others = [p for p in ffn if p.ndim >= 2]
    roles = _ffn_roles([_layer_name(own[p]) for p in others]) if attention else ["other"] * len(others)
    return Anatomy(attention, ffn, rest, matrices + list(map(Matrix, roles, others)))


def _layer_name(parameter_name: str) -> str:
    words = re.sub(r"[._]?weight$", "", parameter_name).lower().split(".")
    return next((word for word in reversed(words) if not word.isdigit()), "")


def _attention_matrices(parameter: nn.Parameter, name: str, thirds: tuple[str, ...]) -> list[Matrix]:
    if name in thirds and max(parameter.shape) == 3 * min(parameter.shape):
        # GPT-2 stores its matrices transposed.
        dim = int(parameter.shape[1] > parameter.shape[0])

        def third(index: int) -> Callable[[Tensor], Tensor]:
            return lambda whole: whole.detach().chunk(3, dim)[index]

        return [Matrix(role, parameter, third(index)) for index, role in enumerate(("query", "key", "value"))]
    roles = (role for role, pattern in _ATTENTION_ROLES.items() if pattern.fullmatch(name))
    return [Matrix(next(roles, "other"), parameter)]


def _ffn_roles(names: list[str]) -> list[str]:
    if len(names) == 2:
        return ["ffn_in", "ffn_out"]
    roles = ["ffn_out" if _FFN_OUT.fullmatch(name) else "ffn_in" for name in names]
    return roles if len(names) == 3 and roles.count("ffn_out") == 1 else ["other"] * len(names)
