"""Whether a block's stream is [batch, tokens, features] or, as in XLNet, [tokens, batch, features]."""

from torch import Tensor, nn


class TokenAxis:
    """Shapes tell, where the two sides differ: a mask is [batch, tokens], and attention has a key for each token.

    That comes before a `batch_first` inside the block, since the block may transpose to suit it.
    """

    def __init__(self, block: nn.Module) -> None:
        declared = [part.batch_first for part in block.modules() if hasattr(part, "batch_first")]
        self.is_first = not all(declared)
        self._is_known, self._is_from_mask = bool(declared), False

    def see_mask(self, stream: Tensor, real: Tensor) -> None:
        if sorted(stream.shape[:2]) == sorted(real.shape) and not _is_square(stream):
            self.is_first = len(stream) != len(real)
            self._is_known = self._is_from_mask = True

    def see_keys(self, stream: Tensor, count: int) -> None:
        if count in stream.shape[:2] and not (_is_square(stream) or self._is_from_mask):
            self.is_first, self._is_known = len(stream) == count, True

    def see_queries(self, stream: Tensor, q: Tensor) -> None:
        """They are [batch, heads, tokens, features], but lie in memory in the stream's order."""
        if _is_square(stream) and not self._is_known and (len(q), q.shape[2]) == stream.shape[:2]:
            self.is_first, self._is_known = q.stride(0) < q.stride(2), True

    def is_doubtful(self, stream: Tensor) -> bool:
        """With as many rows as tokens, a transposed stream would have given no sign."""
        return _is_square(stream) and not self._is_known


def _is_square(stream: Tensor) -> bool:
    return stream.shape[0] == stream.shape[1] > 1
