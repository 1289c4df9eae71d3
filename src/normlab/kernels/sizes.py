"""The sizes that the kernels take. They trust the shapes that they are given, so every call asks here first."""

from torch import Tensor

from normlab.kernels.library import takes

TILE = 16
# Past these sizes the work outgrows the cache, and PyTorch's blocked routines are faster.
_LONGEST, _WIDEST, _WIDEST_FFN = 512, 128, 512


def can_multiply(width: int, inner: int = 0) -> bool:
    """Whether the kernels do matrix products at these widths."""
    return width <= _WIDEST and inner <= _WIDEST_FFN and width % TILE == inner % TILE == 0


def fits(x: Tensor, width: int, rotation: Tensor | None = None, allowed: Tensor | None = None) -> bool:
    """Whether the kernels are on, and take this input of a branch or a block."""
    if not (takes(x) and x.ndim == 3 and x.shape[1] <= _LONGEST and x.shape[2] == width):
        return False
    batch, length, _ = x.shape
    return (rotation is None or rotation.shape[0] == length) and (
        allowed is None or allowed.shape == (batch, 1, length, length)
    )
