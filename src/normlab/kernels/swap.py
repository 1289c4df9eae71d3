"""The one pass that gives a built model its kernels."""

from torch import nn

from normlab.kernels import library
from normlab.kernels.attention import FusedAttention
from normlab.kernels.block import fuse
from normlab.kernels.ffn import FusedFeedForward
from normlab.kernels.norms import FusedLayerNorm, FusedRMSNorm
from normlab.kernels.onednn import OneDNNLinear
from normlab.model.attention import AttentionBranch
from normlab.model.block import Block
from normlab.model.ffn import FeedForward
from normlab.model.norms.layernorm import LayerNorm
from normlab.model.norms.rmsnorm import RMSNorm


def accelerate(model: nn.Module, one_process: bool = True) -> None:
    """Swap the class of each module that has a kernel. Parameters, hooks and the state dict stay as they are.

    In `one_process`, a kernel may add to the gradients itself, where no hook of DDP or FSDP would see it.
    """
    if not library.is_active():
        return
    for module in model.modules():
        _swap(module)
    for module in model.modules() if one_process else ():
        if type(module) is Block:
            fuse(module)


def _swap(module: nn.Module) -> None:
    """By exact type, since a subclass may change the formula."""
    if type(module) is LayerNorm:
        module.__class__ = FusedLayerNorm
    elif type(module) is RMSNorm:
        module.__class__ = FusedRMSNorm
    elif type(module) is AttentionBranch:
        for linear in (*module.projections, module.out):
            linear.__class__ = OneDNNLinear
        if FusedAttention.suits(module):
            module.__class__ = FusedAttention
    elif type(module) is FeedForward:
        module.up.__class__ = module.down.__class__ = OneDNNLinear
        if FusedFeedForward.suits(module):
            module.__class__ = FusedFeedForward
