"""Which of a block's parameters do what, told from their names. What is not certain gets no role."""

import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from normlab.external.tensors import is_distributed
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


@dataclass(frozen=True, eq=False)
class Matrix:
    role: str
    parameter: nn.Parameter
    third: int | None = None
    """Which third of a fused projection it is."""

    @property
    def trains(self) -> bool:
        return self.parameter.requires_grad

    @property
    def entries(self) -> int:
        """Adam takes a complex entry for two real ones."""
        return self.parameter.numel() * (1 + self.parameter.is_complex()) // (1 if self.third is None else 3)

    def cut(self, local: Tensor) -> Tensor:
        """Takes this matrix out of a rank's part of the parameter, or of its gradient."""
        if self.third is None:
            return local
        whole: Any = self.parameter
        # GPT-2 stores its matrices transposed.
        dim, size = int(whole.shape[1] > whole.shape[0]), min(whole.shape)
        offset = whole.__create_chunk_list__()[0].offsets[dim] if is_distributed(whole) else 0
        start, end = (max(edge * size - offset, 0) for edge in (self.third, self.third + 1))
        return local[:, start:end] if dim else local[start:end]


@dataclass(frozen=True)
class BlockRoles:
    attention: list[nn.Parameter]
    ffn: list[nn.Parameter]
    rest: list[nn.Parameter]
    matrices: list[Matrix]


def assign_roles(block: nn.Module, seen: set[nn.Parameter]) -> BlockRoles:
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
    return BlockRoles(attention, ffn, rest, matrices + list(map(Matrix, roles, others)))


def _layer_name(parameter_name: str) -> str:
    words = re.sub(r"[._]?weight$", "", parameter_name).lower().split(".")
    return next((word for word in reversed(words) if not word.isdigit()), "")


def _attention_matrices(parameter: nn.Parameter, name: str, thirds: tuple[str, ...]) -> list[Matrix]:
    # Over several dimensions of a mesh, a rank's rows need not be adjacent.
    is_plain = sum(not one.is_replicate() for one in getattr(parameter, "placements", ())) <= 1
    if name in thirds and is_plain and max(parameter.shape) == 3 * min(parameter.shape):
        return [Matrix(role, parameter, third) for third, role in enumerate(("query", "key", "value"))]
    roles = (role for role, pattern in _ATTENTION_ROLES.items() if pattern.fullmatch(name))
    return [Matrix(next(roles, "other"), parameter)]


def _ffn_roles(names: list[str]) -> list[str]:
    if len(names) == 2:
        return ["ffn_in", "ffn_out"]
    roles = ["ffn_out" if _FFN_OUT.fullmatch(name) else "ffn_in" for name in names]
    return roles if len(names) == 3 and roles.count("ffn_out") == 1 else ["other"] * len(names)
