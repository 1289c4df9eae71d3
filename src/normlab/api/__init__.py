"""The functions that `normlab` offers, one file for each. The commands call the same code, and print."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """As they are imported, normlab.trainer sets an environment variable and rich draws a random number."""
    names, state = set(os.environ), random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
        for name in os.environ.keys() - names:
            del os.environ[name]
