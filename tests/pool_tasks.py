"""Tasks that worker processes can import."""

import hashlib
import os
import signal
import time
from unittest.mock import patch

from normlab.data import load_corpus
from normlab.errors import DataError


def count_hashing(config, threads, notify):
    with patch.object(hashlib, "file_digest", wraps=hashlib.file_digest) as hashing:
        load_corpus(config)
    return hashing.call_count


def describe(config, threads, notify):
    notify(f"depth {config.depth}")
    if config.depth == 10:
        raise DataError("on purpose")
    if config.depth == 11:
        os.kill(os.getpid(), signal.SIGKILL)
    if config.depth == 12:
        time.sleep(100)
    return config.depth, threads, os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")
