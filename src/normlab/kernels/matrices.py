"""Muon's iteration and the spectral norm, on a stack of matrices [count, rows, columns]."""

from torch import Tensor

from normlab.kernels.library import Call, takes
from normlab.kernels.sizes import can_multiply


def fits(stack: Tensor) -> bool:
    return takes(stack) and can_multiply(*sorted(stack.shape[1:]))


def newton_schulz(stack: Tensor) -> Tensor:
    return Call("newton_schulz", {"width": stack.shape[2]}, ())(stack)


def spectral_norms(stack: Tensor) -> Tensor:
    found = stack.new_empty(len(stack))
    Call("spectral", {"width": stack.shape[2]}, ()).run((stack.contiguous(), None, found, None, None), ())
    return found
