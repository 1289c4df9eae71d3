"""The matrices of a parallel=fsdp checkpoint, which the ranks write side by side with torch.distributed.checkpoint.

They lie in a folder beside the checkpoint's file, which has tensors without values in their places.
"""

import pickle
import shutil
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves_with_path, tree_map_only

from normlab.runs import folder as names
from normlab.trainer.world import World

State = dict[str, Any]
_IN_AN_INDEX = {
    "torch": {"Size", *(name for name, value in vars(torch).items() if isinstance(value, torch.dtype))},
    "torch.serialization": {"_get_layout"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        *("Metadata", "MetadataIndex", "StorageMeta", "_MEM_FORMAT_ENCODING"),
        *("TensorStorageMetadata", "TensorProperties", "ChunkStorageMetadata"),
    },
}


def write(path: Path, state: State, world: World) -> State:
    """Every rank calls it. Returns what is left for the file at `path`, whose arrival completes the checkpoint."""
    folder = path.with_suffix(names.SHARDS_SUFFIX)
    if world.rank == 0:
        # From before the run went back to an earlier step.
        path.unlink(missing_ok=True)
        if folder.exists():
            shutil.rmtree(folder)
    world.wait()
    with _plain_errors():
        save(_by_key(state, lambda leaf: isinstance(leaf, DTensor)), checkpoint_id=folder)
    files = world.from_leader(sorted(file.name for file in folder.iterdir()))
    sums = [_checksum(folder / name) if i % world.size == world.rank else 0 for i, name in enumerate(files)]
    checksums = dict(zip(files, world.sum(torch.tensor(sums, device=world.device)).tolist(), strict=True))
    rest: State = tree_map_only(DTensor, lambda t: torch.empty(t.shape, dtype=t.dtype, device="meta"), state)
    return rest | {"shards": checksums}


def are_intact(state: State) -> bool:
    folder = state["path"].with_suffix(names.SHARDS_SUFFIX)
    files = [file for file in folder.glob("*") if file.name in state["shards"]]
    if {file.name: _checksum(file) for file in files} != state["shards"]:
        return False
    index = _Reader(folder).read_metadata().state_dict_metadata
    return all(key in index for key in _by_key(state, lambda leaf: leaf.is_meta))


def read_whole(state: State) -> State:
    whole: State = tree_map_only(
        Tensor, lambda t: torch.empty_like(t, device="cpu") if t.is_meta else t, state
    )
    read(state, into=whole)
    return whole


def read(state: State, into: State) -> None:
    """`into` is `state` with a tensor, whole or sharded, in each place that has no values."""
    targets = _by_key(into, lambda _: True)
    places = {key: targets[key] for key in _by_key(state, lambda leaf: leaf.is_meta)}
    with _plain_errors(), warnings.catch_warnings():
        # Each rank reads for itself, on purpose.
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        load(places, storage_reader=_Reader(state["path"].with_suffix(names.SHARDS_SUFFIX)), no_dist=True)


def _by_key(state: State, chosen: Callable[[Tensor], bool]) -> dict[str, Tensor]:
    """Under keys such as model/head.weight and optimizer/head.weight/exp_avg."""
    return {
        "/".join(str(getattr(part, "key", part)) for part in place): leaf
        for place, leaf in tree_leaves_with_path(state)
        if isinstance(leaf, Tensor) and chosen(leaf)
    }


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 24):
            total = zlib.crc32(piece, total)
    return total


@contextmanager
def _plain_errors() -> Iterator[None]:
    """PyTorch wraps a rank's error, such as a full disk's, in one that is not even an Exception."""
    try:
        yield
    except CheckpointException as error:
        cause = next(iter(error.failures.values()))[0]
        raise (cause.__context__ if isinstance(cause.__context__, OSError) else cause) from None


class _Reader(FileSystemReader):
    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        with Path(self.path, ".metadata").open("rb") as file:
            metadata: Metadata = _IndexUnpickler(file).load()
        return metadata


class _IndexUnpickler(pickle.Unpickler):
    """The index is a pickle, and opening a run that someone else made must run no code of theirs."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("pathlib"):
            return PurePath
        if name not in _IN_AN_INDEX.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a checkpoint")
        return super().find_class(module, name)
