"""The memory of the fullest rank under parallel=ddp and parallel=fsdp, in a real run with probes and a checkpoint."""

import argparse
import gc
import os
import resource
import socket
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import contenders
import psutil
import torch
from lockstep import print_table

from normlab.loggers.console import Listener
from normlab.sweeps.processes import process_context
from normlab.trainer.launch import launch

# Few tokens, so that the weights and not the activations fill the memory.
SHAPE = ["depth=24", "width=256", "heads=4", "seq_len=16", "steps=2", "warmup=0", "eval.tokens=32"]


def tensor_bytes():
    """Of every tensor that is alive. Between two steps those are the weights, their gradients and the state."""
    tensors = [one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter)]
    storages = [tensor.untyped_storage() for tensor in tensors if not tensor.is_meta]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def one_rank(settings, place):
    class Counting(Listener):
        held = 0

        def progress(self, step, loss, tokens_per_s):
            self.held = max(self.held, tensor_bytes())

    os.environ.update(place)
    listener, before = Counting(), psutil.Process().memory_info().rss
    launch(contenders.configure(settings), listener)
    if torch.cuda.is_initialized():
        return listener.held, torch.cuda.max_memory_allocated()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return listener.held, peak - before


def fullest(settings, ranks):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    meeting |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
    places = [meeting | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) for rank in range(ranks)]
    context = process_context(on_gpu="device=cuda" in settings)
    with tempfile.TemporaryDirectory() as out, ProcessPoolExecutor(ranks, context) as pool:
        found = list(pool.map(one_rank, [[*settings, f"out={out}"]] * ranks, places))
    return [max(column) for column in zip(*found, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cpu")
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args()
    if options.device == "cuda" and torch.cuda.device_count() < options.ranks:
        print(f"The memory of a rank is left out: it needs {options.ranks} GPUs.")
        return
    shape = [*SHAPE, f"batch_size={options.ranks}", f"device={options.device}", "threads=1", "logger=none"]
    rows = []
    for case in ("optimizer=adamw", "optimizer=muon", "optimizer=adamw precision=bf16 recompute=true"):
        settings = [*shape, *case.split()]
        ddp, fsdp = (fullest([*settings, f"parallel={way}"], options.ranks) for way in ("ddp", "fsdp"))
        cells = [
            (f"{a / 1e6:,.0f}", f"{b / 1e6:,.0f}", f"{b / a:.2f}") for a, b in zip(ddp, fsdp, strict=True)
        ]
        rows.append([case, *cells[0], *cells[1]])
    header = ["MB held between steps: ddp", "fsdp", "share", "MB at the peak: ddp", "fsdp", "share"]
    print_table([f"{options.ranks} ranks", *header], rows)


if __name__ == "__main__":
    main()
