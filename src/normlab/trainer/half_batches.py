"""On a CPU, the two halves of a batch go through the model side by side.

A narrow model's operations are too small for threads to share, so most of its step would use one core. Two
halves keep two busy. Their gradients add up in either order to the same bits, which three parts would not.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from normlab.config import Config
from normlab.model.norms.base import Norm
from normlab.optim.side_by_side import Item, Result, side_by_side, two_threads
from normlab.trainer.world import World


class HalfBatches:
    def __init__(self, model: nn.Module, config: Config, world: World) -> None:
        alone = world.device.type == "cpu" and world.size == 1 and config.accumulate == 1
        even = torch.get_num_threads() % 2 == 0 and config.batch_size % 2 == 0
        self.count = 2 if alone and even and _can_split(model, config) else 1

    def threads(self) -> AbstractContextManager[None]:
        """Around the whole loop, it lets Muon, the validation and the probes use the two threads as well."""
        return two_threads() if self.count == 2 else nullcontext()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        with self.threads():
            return side_by_side(work, items)


def _can_split(model: nn.Module, config: Config) -> bool:
    # The halves would race for the random generator, or for the largest logit.
    if config.dropout or config.qk_clip or config.precision != "fp32" or config.compile or config.recompute:
        return False
    couples_rows = any(method.about.batch_statistics for method in config.methods)
    kinds = {type(module) for module in model.modules()}
    # A user's norm may read the padding from `batch`, which both halves would write.
    reads_padding = not config.data.packed and any(
        issubclass(kind, Norm) and not _is_shipped(kind) for kind in kinds
    )
    return not couples_rows and not reads_padding and all(map(_allows, kinds))


def _is_shipped(kind: type) -> bool:
    return kind.__module__.startswith(("normlab.", "torch.nn.modules.container", "torch.nn.modules.sparse"))


def _allows(kind: type) -> bool:
    """A user's class may keep state that we cannot see, so it must say `half_batches = True` itself."""
    if _is_shipped(kind):
        return bool(getattr(kind, "half_batches", True))
    return bool(vars(kind).get("half_batches", False))
