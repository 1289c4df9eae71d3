"""Changes of number format and scale that cost nothing where they change nothing."""

import torch
from torch import Tensor


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Even an idle `Tensor.to` hands over the interpreter's lock, which is slow while two threads share it."""
    return x if x.dtype == dtype else x.to(dtype)


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
