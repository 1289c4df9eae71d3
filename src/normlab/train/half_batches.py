"""On a CPU, the two halves of a batch go through the model side by side.

A narrow model's operations are too small for threads to share, so most of its step would use one core. Two
lanes keep both busy. Their gradients add up in either order to the same bits, which three would not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

from normlab.config import Config
from normlab.train.world import World

Item = TypeVar("Item")
Result = TypeVar("Result")


class HalfBatches:
    def __init__(self, config: Config, world: World) -> None:
        self._threads = torch.get_num_threads()
        alone = world.device.type == "cpu" and world.size == 1 and config.accumulate == 1
        even = self._threads % 2 == 0 and config.batch_size % 2 == 0
        self.count = 2 if alone and even and _rows_are_independent(config) else 1
        self._second = ThreadPoolExecutor(1, "normlab-lane") if self.count == 2 else None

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


def _rows_are_independent(config: Config) -> bool:
    """HalfBatches would race for the random generator, and a user's method may keep state that we cannot see."""
    if config.dropout or config.shortcut.name == "dropout" or config.precision != "fp32":
        return False
    plain = (
        method.target.startswith("normlab.") and not method.about.batch_statistics
        for method in config.methods
    )
    return all(plain) and not (config.compile or config.recompute)
