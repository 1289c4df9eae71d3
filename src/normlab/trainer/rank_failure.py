"""End every rank at once when one of them raises under NCCL.

Over gloo the others get an error as soon as that rank leaves. Under NCCL they wait for it in their next
collective until the time limit, and it waits for them as it leaves. So they hear of it through the group's store.
"""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from normlab.errors import NormlabError
from normlab.trainer.world import World

_POLL_S = 0.2
# How long a rank that has raised waits to see whether all the others raise the same error.
_PATIENCE_S = 5.0
_FAILED = "normlab/failed"


@contextlib.contextmanager
def ending_together(world: World, record_crash: Callable[[str], None]) -> Iterator[None]:
    """An error that every rank raises leaves nobody waiting, so it passes as usual."""
    if world.size == 1 or dist.get_backend() != "nccl":
        yield
        return
    store, over, leaving = dist.distributed_c10d._get_default_store(), threading.Event(), threading.Lock()

    def leave(report: str) -> None:
        with leaving:
            try:
                record_crash(report)
            finally:
                os._exit(1)

    def watch() -> None:
        # The store goes with the first rank, which may have finished.
        with contextlib.suppress(dist.DistError):
            while not over.wait(_POLL_S):
                if store.check([_FAILED]):
                    leave(store.get(_FAILED).decode())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except Exception as error:
        if _all_raise(store, error, world.size):
            raise
        text = f"error: {error}\n" if isinstance(error, NormlabError) else traceback.format_exc()
        report = f"Rank {world.rank} failed, which ends all ranks.\n{text}"
        with contextlib.suppress(dist.DistError):
            store.set(_FAILED, report.encode(errors="replace").decode())
        print(report, end="", file=sys.stderr, flush=True)
        # Time for the others to read the store, which may live in this process.
        time.sleep(5 * _POLL_S)
        leave(report)
    finally:
        over.set()
        watcher.join()


def _all_raise(store: Store, error: Exception, ranks: int) -> bool:
    key, deadline = f"normlab/raised/{error!r:.500}", time.monotonic() + _PATIENCE_S
    with contextlib.suppress(dist.DistError):
        store.add(key, 1)
        while time.monotonic() < deadline:
            if store.add(key, 0) == ranks:
                return True
            time.sleep(_POLL_S)
    return False
