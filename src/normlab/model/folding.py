"""The inference form of BatchNorm and PRepBN: each is an affine map, and most vanish into a linear layer."""

import copy

import torch
from torch import Tensor, nn

from normlab.errors import Refused
from normlab.model.encoder import Encoder
from normlab.model.ffn import FeedForward
from normlab.model.norms.base import Norm
from normlab.model.norms.batchnorm import BatchNorm
from normlab.model.norms.prepbn import PRepBN
from normlab.model.placements.base import Connection, Placement
from normlab.model.placements.pre import PreConnection
from normlab.model.shortcuts.base import Shortcut

_FFN_STEPS = ("forward", "expand", "contract")


class Affine(Norm):
    """What remains of a norm whose output also feeds the shortcut."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(scale), nn.Parameter(shift)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale).to(x.dtype)


@torch.no_grad()
def fold_norms(model: Encoder) -> Encoder:
    """A copy for inference with the same logits, its BatchNorm or PRepBN folded into the linear layers."""
    if not any(isinstance(module, BatchNorm) for module in model.modules()):
        raise Refused(
            f"norm={model.config.norm.name} cannot be folded: only batchnorm and prepbn become affine maps."
        )
    blend = max((float(norm.blend) for norm in model.modules() if isinstance(norm, PRepBN)), default=0.0)
    if blend > 0:
        raise Refused(
            f"PRepBN cannot be folded yet: lambda is {blend:g}, so LayerNorm is still part of it. "
            "Lambda is 0 after norm.hold + norm.fade of the run."
        )
    folded = copy.deepcopy(model)
    _make_affine(folded)
    for block in folded.blocks:
        # An attention's hooks read the normed input too, as its gate does.
        if _feeds_only_the_branch(block.attn_link) and not (block.attn.on_inputs or block.attn.on_output):
            _fold(block.attn_link, "norm", *block.attn.projections)
        _fold_into_last(block.attn, block.attn.out)
        # An FFN with a forward of its own may read its input, or add to its output, in other ways too.
        if all(getattr(type(block.ffn), name) is getattr(FeedForward, name) for name in _FFN_STEPS):
            if _feeds_only_the_branch(block.ffn_link):
                _fold(block.ffn_link, "norm", block.ffn.up)
            _fold_into_last(block.ffn, block.ffn.down)
    head_reads_the_norm = (
        type(folded.placement).exit is Placement.exit and model.parametrization.head_scale == 1
    )
    if head_reads_the_norm and not model.config.tie_embeddings:
        _fold(folded.placement, "norm", folded.head)
    return folded.eval()


def _make_affine(module: nn.Module) -> None:
    for name, child in list(module.named_children()):
        if type(child) in (BatchNorm, PRepBN):
            assert isinstance(child, BatchNorm | PRepBN)
            setattr(module, name, Affine(*child.affine()))
        else:
            _make_affine(child)


def _feeds_only_the_branch(link: Connection) -> bool:
    # Any other connection or shortcut may use the normed input a second time, as a gate does.
    return type(link) is PreConnection and type(link.shortcut) is Shortcut


def _fold_into_last(branch: nn.Module, last: nn.Linear) -> None:
    _fold(branch, "inner_norm", last)
    _fold(branch, "outer_norm", last, norm_comes_first=False)


def _fold(owner: nn.Module, name: str, *linears: nn.Linear, norm_comes_first: bool = True) -> None:
    norm = getattr(owner, name)
    if not isinstance(norm, Affine):
        return
    for linear in linears:
        weight, bias = linear.weight, 0.0 if linear.bias is None else linear.bias
        if norm_comes_first:
            linear.bias = nn.Parameter(bias + weight @ norm.shift)
            weight.mul_(norm.scale)
        else:
            linear.bias = nn.Parameter(bias * norm.scale + norm.shift)
            weight.mul_(norm.scale[:, None])
    setattr(owner, name, nn.Identity())
