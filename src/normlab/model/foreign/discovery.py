"""The layout of a model that declares none, told from its names. What is not certain gets no role."""

import re
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from normlab.model.block import Block
from normlab.model.layout import BlockLayout, BranchLayout, Layout, Matrix
from normlab.model.passes import outermost_norms

_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_CROSS = re.compile(r"cross_?att|encdec|encoder_att|multihead_attn", re.IGNORECASE)
_ATTENTION_ROLES = {
    "query": re.compile(r"(w_?|to_)?(q|query)(_proj|_lin)?"),
    "key": re.compile(r"(w_?|to_)?(k|key)(_proj|_lin)?"),
    "value": re.compile(r"(w_?|to_)?(v|value)(_proj|_lin)?"),
    "out": re.compile(r"(w_?|to_)?(o|out)(_proj|_lin)?|(c_)?proj|dense"),
}
_FFN_OUT = re.compile(r"down(_proj)?|wo")
_ROUTER = re.compile(r"(\w*_)?gate|router")
# Fused projections that are known to hold three plain thirds. Others interleave the heads.
_THIRDS = ("in_proj", "c_attn")


def discover_layout(model: nn.Module, blocks: Sequence[nn.Module]) -> Layout:
    seen: set[nn.Parameter] = set()
    found = [_block_layout(block, seen) for block in blocks]
    if not all(block.branches[0].parameters for block in found):
        # Without an attention beside it, a layer need not be an FFN.
        found = [
            replace(block, branches=[replace(one, name=f"other_{one.name}") for one in block.branches])
            for block in found
        ]
    return Layout(model, found)


def _block_layout(block: nn.Module, seen: set[nn.Parameter]) -> BlockLayout:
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

    cross = [p for p in attention if _CROSS.search(own[p])]
    # A block's only attention is its attention, whatever it is called.
    cross = cross if len(cross) < len(attention) else []
    attention = [p for p in attention if p not in set(cross)]

    thirds = ("qkv",) if isinstance(block, Block) else _THIRDS
    matrices = [
        m for p in attention if p.ndim >= 2 for m in _attention_matrices(p, _layer_name(own[p]), thirds)
    ]
    others = [p for p in ffn if p.ndim >= 2 and not own[p].endswith("bias")]
    roles = _ffn_roles({p: own[p] for p in others}) if attention else ["other"] * len(others)
    branches = [BranchLayout("attn", attention), BranchLayout("ffn", ffn)]
    matrices += [
        Matrix(role, p, of_experts=p.ndim == 3 and "expert" in own[p])
        for role, p in zip(roles, others, strict=True)
    ]
    if cross:
        branches.append(BranchLayout("cross_attn", cross))
        matrices += [Matrix("other", p) for p in cross if p.ndim >= 2]
    return BlockLayout(block, branches, rest, matrices)


def _layer_name(parameter_name: str) -> str:
    words = re.sub(r"[._]?weight$", "", parameter_name).lower().split(".")
    return next((word for word in reversed(words) if not word.isdigit()), "")


def _attention_matrices(parameter: nn.Parameter, name: str, thirds: tuple[str, ...]) -> list[Matrix]:
    # Over several dimensions of a mesh, a rank's rows need not be adjacent.
    is_plain = sum(not one.is_replicate() for one in getattr(parameter, "placements", ())) <= 1
    if name in thirds and is_plain and max(parameter.shape) == 3 * min(parameter.shape):
        # GPT-2 stores its matrices transposed.
        dim = int(parameter.shape[1] > parameter.shape[0])
        return [Matrix(role, parameter, part, 3, dim) for part, role in enumerate(("query", "key", "value"))]
    roles = (role for role, pattern in _ATTENTION_ROLES.items() if pattern.fullmatch(name))
    return [Matrix(next(roles, "other"), parameter)]


def _ffn_roles(named: dict[nn.Parameter, str]) -> list[str]:
    names, shapes = [_layer_name(name) for name in named.values()], [p.shape for p in named]
    roles = ["ffn_out" if _FFN_OUT.fullmatch(name) else "ffn_in" for name in names]
    if any("expert" in name for name in named.values()):
        is_known = "ffn_out" in roles
        return [
            role if is_known and not _ROUTER.fullmatch(name) else "other"
            for role, name in zip(roles, names, strict=True)
        ]
    if len(names) == 2:
        return ["ffn_in", "ffn_out"]
    if len(names) == 3 and "ffn_out" not in roles:
        # A gated FFN has two matrices of one shape, and the output's is their transpose.
        roles = ["ffn_out" if shapes.count(shape[::-1]) == 2 else "ffn_in" for shape in shapes]
    return roles if len(names) == 3 and roles.count("ffn_out") == 1 else ["other"] * len(names)
