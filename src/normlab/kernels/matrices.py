"""Muon's iteration and the spectral norm, on a stack of matrices [count, rows, columns]."""

import struct

from torch import Tensor

from normlab.kernels import library

# Past these sizes the work outgrows the cache, and PyTorch's blocked routines are faster.
_NARROW_SIDE, _WIDE_SIDE = 128, 512


def fits(stack: Tensor) -> bool:
    narrow, wide = sorted(stack.shape[1:])
    whole_tiles = narrow % library.TILE == wide % library.TILE == 0
    return library.takes(stack) and whole_tiles and narrow <= _NARROW_SIDE and wide <= _WIDE_SIDE


def newton_schulz(stack: Tensor) -> Tensor:
    return _run("newton_schulz", stack.contiguous(), stack.new_empty(stack.shape))


def spectral_norms(stack: Tensor) -> Tensor:
    return _run("spectral", stack.contiguous(), stack.new_empty(len(stack)))


def _run(kernel: str, stack: Tensor, results: Tensor) -> Tensor:
    library.run(kernel, struct.pack("2P3l", stack.data_ptr(), results.data_ptr(), *stack.shape))
    return results
