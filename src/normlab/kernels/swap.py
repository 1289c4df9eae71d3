"""The one pass that gives a built model its kernels."""

from functools import partial

from torch import nn

from normlab.kernels import heads, library
from normlab.kernels.fused import Fused
from normlab.kernels.onednn import OneDNNLinear
from normlab.kernels.stateless import is_shipped, is_stateless
from normlab.model.attention import AttentionBranch
from normlab.model.block import Block
from normlab.model.ffn import FeedForward
from normlab.model.init import Linear
from normlab.model.norms.base import Norm

# Which dimensions of their first argument count the tokens.
_TOKEN_DIMS = {Block: slice(-3, -1), AttentionBranch: slice(2), FeedForward: slice(-1), Norm: slice(-1)}


def accelerate(model: nn.Module, one_process: bool = True) -> None:
    """Swap the `forward` of each block, branch and norm. Parameters, hooks and the state dict stay as they are.

    Where a block cannot be traced, its branches and norms still may be. In `one_process`, a kernel adds to the
    gradients itself, where no hook of DDP or FSDP would see it.
    """
    if not library.is_active():
        return
    stateless = is_stateless(model)

    def can_trace(module: nn.Module | None) -> bool:
        if stateless or module is None:
            return True
        return all(is_shipped(type(part)) for part in module.modules()) and is_stateless(module)

    # FSDP replaces parameters, and code that keeps state may set the attributes of our modules.
    fused = partial(Fused, may_change=not (stateless and one_process), owns_gradients=one_process)
    for module in model.modules():
        # A user's FFN may give its layers any number of tokens, and oneDNN holds 2 MB for each shape.
        if isinstance(module, AttentionBranch | FeedForward) and type(module) in _TOKEN_DIMS:
            for linear in (linear for linear, _ in module.linears() if type(linear) is Linear):
                linear.__class__ = OneDNNLinear
        if isinstance(module, AttentionBranch) and heads.is_standard(module) and can_trace(module.qk_scale):
            vars(module)["mix"] = fused(module, partial(heads.mix, module), slice(2))
        for kind, token_dims in _TOKEN_DIMS.items():
            if isinstance(module, kind) and can_trace(module):
                vars(module)["forward"] = fused(module, module.forward, token_dims)
