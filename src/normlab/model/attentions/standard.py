"""softmax(Q K^T / sqrt(d_h)) V, by default in PyTorch's fused kernel. Vaswani et al. 2017, arXiv:1706.03762."""

from normlab.model.attentions.base import Attention


class Standard(Attention):
    pass
