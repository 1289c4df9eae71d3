"""Standard attention as one step of a program. It stands in for `AttentionBranch.mix`."""

import math

from torch import Tensor

from normlab.kernels.library import TILE, takes
from normlab.kernels.program import Kind
from normlab.kernels.tape import StandIn, Traced, require
from normlab.model.attention import AttentionBranch

# Past this length the logits outgrow the cache, and PyTorch's blocked routine is faster.
_LONGEST = 512


def is_standard(branch: AttentionBranch) -> bool:
    return branch.attend.fused and not (branch.attend.overrides("forward") or branch.dropout)


def mix(
    branch: AttentionBranch,
    qkv: Tensor,
    rotation: Tensor | None,
    allowed: Tensor | None,
    carried: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    if not isinstance(qkv, StandIn):
        return AttentionBranch.mix(branch, qkv, rotation, allowed, carried)
    tape, (batch, length, _, heads, width) = qkv.tape, qkv.shape
    require(tape.token_shape == (batch, length) and length <= _LONGEST and width % TILE == 0)
    tape.has_sequences = True
    if rotation is not None:
        require(takes(rotation) and rotation.shape == (length, 3, heads, width // 2, 2))
        tape.rotation = tape.number(rotation)
    if allowed is not None:
        require(allowed.shape == (batch, 1, length, length) and allowed.element_size() == 1)
        tape.allowed = tape.number(allowed)
    # Keeping the queries, keys and values for backward would take 40% more memory, and save a few percent.
    tape.steps[:] = [step._replace(number=1) if step.kind is Kind.LINEAR else step for step in tape.steps]

    q, k, v = map(_traced, qkv.unbind(2))
    if branch.qk_scale is not None:
        if rotation is not None:
            q, k, rotation = q.then(Kind.ROTATE), k.then(Kind.ROTATE), None
        q, k = map(_traced, branch.qk_scale(q, k))
    keys, values, scale = tape.operand(k, q), tape.operand(v, q), branch.logit_scale / math.sqrt(width)
    mixed = q.then(
        Kind.HEADS,
        b=keys,
        c=values,
        group=width,
        number=branch.attend.causal,
        p=scale,
        q=rotation is not None,
    )
    return mixed, None


def _traced(x: Tensor) -> Traced:
    assert isinstance(x, Traced)
    return x.whole()
