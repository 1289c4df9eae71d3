"""Changes of number format."""

import torch
from torch import Tensor


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Even an idle `Tensor.to` hands over the interpreter's lock, which is slow while two threads share it."""
    return x if x.dtype == dtype else x.to(dtype)
