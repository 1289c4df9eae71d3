"""A sweep under torchrun: its runs go one after another, each on all the ranks."""

import itertools
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from normlab.errors import NormlabError
from normlab.sweeps.job_queue import JobQueue
from normlab.sweeps.jobs import Job, Swept
from normlab.sweeps.progress import SweepProgress
from normlab.sweeps.worker import Done, ForwardingListener, Message
from normlab.trainer.launch import launch
from normlab.trainer.plan import rank, ranks, restarts
from normlab.trainer.stop import StopRequest, listening
from normlab.trainer.world import World, close_group, open_group

_groups = itertools.count()


def run_on_ranks(queue: JobQueue, device: torch.device) -> Swept:
    """Every rank calls it. The first one's queue decides, so only that rank needs to see the run folders."""
    stop = StopRequest()
    if queue.waiting:
        queue.progress.use(f"one after another on {ranks()} ranks")
    with listening(stop):
        while True:
            with _own_group(device) as world:
                if world.any(stop.signal is not None):
                    return queue.result(stop.signal or signal.SIGTERM)
                job = world.from_leader(queue.waiting[0] if queue.waiting else None)
            if job is None:
                return queue.result()
            if rank() == 0:
                job = queue.waiting.pop(0)
            with _own_group(device):
                done = _attempt(job, queue.progress, stop)
            job.error, job.refused = done.error, done.refused
            if rank() == 0:
                queue.over(job, stopping=bool(stop.signal))


def _attempt(job: Job, progress: SweepProgress, stop: StopRequest) -> Done:
    def receive(message: Message) -> None:
        progress.receive(job, message)
        progress.tick()

    try:
        launch(job.config, ForwardingListener(receive), stop)
    except Exception as error:
        if rank() > 0 and not isinstance(error, NormlabError):
            # The first rank's record may only say that this one has left.
            print(f"Rank {rank()}, {job.path.name}:\n{traceback.format_exc()}", file=sys.stderr)
        return Done.of(error)
    return Done()


@contextmanager
def _own_group(device: torch.device) -> Iterator[World]:
    """A rank that raises leaves its group, which frees the others. They all meet again in the next."""
    store = PrefixStore(f"normlab/{restarts()}/{next(_groups)}", _store())
    open_group(device, store=store, rank=rank(), world_size=ranks())
    try:
        yield World.join(device)
    finally:
        close_group()


@cache
def _store() -> Store:
    store: Store = next(rendezvous("env://"))[0]
    return store
