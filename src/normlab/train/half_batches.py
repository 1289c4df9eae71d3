"""On a CPU, the two halves of a batch go through the model side by side.

A narrow model's operations are too small for threads to share, so most of its step would use one core. Two
halves keep two busy. Their gradients add up in either order to the same bits, which three parts would not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch
from torch import nn

from normlab.config import Config
from normlab.train.world import World

Item = TypeVar("Item")
Result = TypeVar("Result")


class HalfBatches:
    def __init__(self, model: nn.Module, config: Config, world: World) -> None:
        self._threads = torch.get_num_threads()
        alone = world.device.type == "cpu" and world.size == 1 and config.accumulate == 1
        even = self._threads % 2 == 0 and config.batch_size % 2 == 0
        self.count = 2 if alone and even and _can_split(model, config) else 1
        self._second = ThreadPoolExecutor(1, "normlab-half-batch") if self.count == 2 else None

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if self._second is None:
            return [work(item) for item in items]

        def with_half_the_threads(item: Item) -> Result:
            # Asking first sets up this thread's own count, which would otherwise be reset on its first use.
            torch.get_num_threads()
            torch.set_num_threads(self._threads // 2)
            return work(item)

        first, second = items
        other = self._second.submit(with_half_the_threads, second)
        try:
            return [with_half_the_threads(first), other.result()]
        finally:
            wait([other])
            torch.set_num_threads(self._threads)


def _can_split(model: nn.Module, config: Config) -> bool:
    # The halves would race for the random generator, or for the largest logit.
    if config.dropout or config.qk_clip or config.precision != "fp32" or config.compile or config.recompute:
        return False
    couples_rows = any(method.about.batch_statistics for method in config.methods)
    return not couples_rows and all(map(_allows, {type(module) for module in model.modules()}))


def _allows(kind: type) -> bool:
    """A user's class may keep state that we cannot see, so it must say `half_batches = True` itself."""
    if kind.__module__.startswith(("normlab.", "torch.nn.modules.container", "torch.nn.modules.sparse")):
        return bool(getattr(kind, "half_batches", True))
    return bool(vars(kind).get("half_batches", False))
