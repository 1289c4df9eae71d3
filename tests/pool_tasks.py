"""A task that worker processes can import."""

import os
import signal
import time

from normlab.errors import DataError


def describe(config, threads, notify):
    notify(f"depth {config.depth}")
    if config.depth == 10:
        raise DataError("on purpose")
    if config.depth == 11:
        os.kill(os.getpid(), signal.SIGKILL)
    if config.depth == 12:
        time.sleep(100)
    return config.depth, threads, os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")
