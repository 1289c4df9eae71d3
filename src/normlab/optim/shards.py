"""Optimising a model of which this rank holds only some rows of each matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.config import Config
from normlab.errors import Refused
from normlab.model.site import load_class
from normlab.optim import muon


def rows_of(rank: int, ranks: int, rows: int) -> slice:
    """As torch.chunk and FSDP2 deal them out: the last ranks get fewer, or none."""
    each = -(-rows // ranks)
    return slice(min(rank * each, rows), min((rank + 1) * each, rows))


class ShardPeers(Protocol):
    @property
    def size(self) -> int: ...

    def trade(self, sent: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Shard:
    held: nn.Parameter
    """Shares its memory with the model's parameter."""
    rows: slice
    ranks: ShardPeers


Shards = Mapping[nn.Parameter, Shard]


class ShardedMuon(muon.Muon):
    """Each parameter is a shard. Its group has the whole `shape`, and how many `matrices` lie in that."""

    def __init__(self, params: Any, ranks: ShardPeers, **settings: Any) -> None:
        super().__init__(params, **settings)
        self._ranks = ranks

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            lr, momentum, shards = group["lr"], group["momentum"], group["params"]
            (rows, columns), matrices = group["shape"], group["matrices"]
            size = muon.step_size((rows // matrices, columns))
            count = self._ranks.size * muon.at_once(rows * columns, shards[0].device)
            for start in range(0, len(shards), count):
                weights = shards[start : start + count]
                for shard in weights:
                    if not self.state[shard]:
                        self.state[shard]["momentum_buffer"] = torch.zeros_like(shard)
                gradients = [shard.grad for shard in weights]
                averages = [self.state[shard]["momentum_buffer"] for shard in weights]
                torch._foreach_lerp_(averages, gradients, 1 - momentum)
                nesterov = torch.stack(torch._foreach_lerp(gradients, averages, momentum))
                updates = _orthogonalise(nesterov, rows, matrices, self._ranks)
                torch._foreach_mul_(weights, 1 - lr * group["weight_decay"])
                torch._foreach_sub_(weights, list(updates), alpha=lr * size)


def _orthogonalise(shards: Tensor, rows: int, matrices: int, ranks: ShardPeers) -> Tensor:
    """The ranks trade rows so that each has a share of the parameters whole, and then trade the results back."""
    size, (count, held, columns) = ranks.size, shards.shape
    share, most = math.ceil(count / size), math.ceil(rows / size)
    sent = F.pad(shards, (0, 0, 0, most - held, 0, size * share - count)).view(size, share, most, columns)
    whole = ranks.trade(sent).transpose(0, 1).flatten(1, 2)[:, :rows]
    done = muon.orthogonalise(whole.reshape(share * matrices, -1, columns)).reshape(whole.shape)
    sent = F.pad(done, (0, 0, 0, size * most - rows)).unflatten(1, (size, most)).transpose(0, 1)
    return ranks.trade(sent).flatten(0, 1)[:count, :held]


_SHARDED_FORMS: dict[type, type[ShardedMuon]] = {muon.Muon: ShardedMuon}


def sharded_form(config: Config) -> type[ShardedMuon] | None:
    """None for an optimiser that works entry by entry, and so needs no form of its own."""
    method = config.optimizer
    form = _SHARDED_FORMS.get(load_class(method, torch.optim.Optimizer))
    if form is None and method.about.optimizer.packing != "flat":
        raise Refused(
            f"optimizer={method.name} cannot run with parallel=fsdp: it needs whole matrices, and a rank holds "
            "only some rows of each. Use parallel=ddp. If it does work entry by entry, add "
            "`optimizer: {packing: flat}` under `about` in its YAML."
        )
    return form
