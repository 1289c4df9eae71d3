"""`skip_batches`: batches that a run leaves out. The later ones move up, so the run keeps its number of steps."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

BatchNumbers = Annotated[
    list[Annotated[int, Field(ge=1, strict=True)]],
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    # One spelling for one value, or [3,4] and [4,3] would be two runs.
    AfterValidator(lambda numbers: sorted(set(numbers))),
]


def batch_number(step: int, skipped: Sequence[int]) -> int:
    """The batch that a step trains on. A batch's number is its step in a run that skips none. `skipped` is sorted."""
    # Each earlier skip moves a batch up by one, so `skipped[i] - i` is the step that it would have fed.
    return step + bisect_right(range(len(skipped)), step, key=lambda index: skipped[index] - index)
