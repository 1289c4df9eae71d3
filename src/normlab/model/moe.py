"""A mixture of experts: each token takes the weighted sum of its top k FFNs, and no token is dropped.

The layer is that of Shazeer et al. 2017, arXiv:1701.06538. The balance loss is from Fedus et al. 2021,
arXiv:2101.03961, the z-loss from Zoph et al. 2022, arXiv:2202.08906, and the bias rule from Wang et al. 2024,
arXiv:2408.15664. Sigmoid scores and shared experts are as in DeepSeek-V3, arXiv:2412.19437.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.model.component import Component
from normlab.model.ffn import FeedForward, FeedForwardSite
from normlab.model.norms.base import widened
from normlab.model.site import Site


class Router(Component):
    bias: Tensor
    """[E], added to the scores for the choice alone."""
    loads: Tensor
    """[E]: how many tokens have chosen each expert since the last optimiser step."""

    def __init__(
        self,
        site: Site,
        experts: int,
        top_k: int,
        scores: str,
        renormalise: bool,
        scale: float,
        balance: str,
        balance_weight: float,
        bias_rate: float,
        z_loss: float,
    ) -> None:
        super().__init__()
        self.batch, self.experts, self.top_k = site.batch, experts, top_k
        self.sigmoid, self.renormalise, self.scale = scores == "sigmoid", renormalise, scale
        self.balance_weight = balance_weight if balance == "loss" else 0.0
        self.bias_rate = bias_rate if balance == "bias" else 0.0
        self.z_loss = z_loss
        self.linear = site.linear("router", bias=False, outputs=experts)
        self.register_buffer("bias", torch.zeros(experts))
        self.register_buffer("loads", torch.zeros(experts))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's experts and their weights, both [B, T, k], and its auxiliary loss, [B, T]."""
        # In half precision, scores that differ would round to a tie.
        with torch.autocast(x.device.type, enabled=False):
            logits = self.linear(widened(x))
        scores = logits.sigmoid() if self.sigmoid else logits.softmax(-1)
        chosen = (scores + self.bias).topk(self.top_k).indices
        # Ratios of scores are taken in logarithms, since every sigmoid may underflow.
        log_scores = F.logsigmoid(logits) if self.sigmoid else logits
        weights = log_scores.gather(-1, chosen).softmax(-1) if self.renormalise else scores.gather(-1, chosen)

        real = torch.ones_like(logits[..., :1]) if self.batch.real is None else self.batch.real[..., None]
        shares, loads = (
            log_scores.softmax(-1),
            (torch.zeros_like(logits).scatter(-1, chosen, 1) * real).sum(1),
        )
        self._note(loads.sum(0), shares.detach() * real)
        # Over each sequence, so that micro-batches and ranks change nothing. Its mean is 1 under even loads.
        relative_loads = loads * self.experts / loads.sum(-1, keepdim=True).clamp_min(1)
        loss = self.balance_weight * (relative_loads[:, None] * shares).sum(-1)
        if self.z_loss:
            loss = loss + self.z_loss * logits.logsumexp(-1).square()
        return chosen, self.scale * weights, loss

    def _note(self, loads: Tensor, shares: Tensor) -> None:
        if self.training and self.bias_rate:
            self.loads.add_(loads)
        self.record("expert_load_max", loads.max() / loads.mean())
        self.record("experts_idle", (loads == 0).sum())
        self.record("router_entropy", torch.special.entr(shares.sum((0, 1)) / shares.sum()).sum())

    def after_step(self) -> None:
        if self.bias_rate:
            over_ranks = self.batch.sum_over_ranks
            loads = self.loads if over_ranks is None else over_ranks(self.loads)
            self.bias.add_((loads.mean() - loads).sign(), alpha=self.bias_rate)
            self.loads.zero_()


class MixtureOfExperts(FeedForward):
    """`up` and `down` hold the experts' matrices one above the other, the shared experts last."""

    def __init__(self, site: FeedForwardSite, experts: int, shared: int, **routing: Any) -> None:
        super().__init__(site, copies=experts + shared)
        self.router, self.shared = Router(site, experts, **routing), shared

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        chosen, weights, loss = self.router(x)
        if self.shared:
            shared = torch.arange(self.router.experts, self.copies, device=x.device)
            chosen = torch.cat([chosen, shared.expand(*x.shape[:2], -1)], -1)
            weights = F.pad(weights, (0, self.shared), value=1.0)
        outputs = self._of_experts(x, chosen.movedim(-1, 0))
        return (weights.movedim(-1, 0)[..., None] * outputs).sum(0), loss

    def _of_experts(self, x: Tensor, chosen: Tensor) -> Tensor:
        """[K, B, T, D] for K choices a token. The rows are sorted by expert, so that each takes one product."""
        experts = chosen.flatten()
        order = experts.argsort(stable=True)
        back = order.argsort()
        counts = experts.new_zeros(self.copies).scatter_add(0, experts, torch.ones_like(experts)).tolist()

        def grouped(rows: Tensor) -> Tensor:
            return rows.flatten(0, 2).index_select(0, order)

        def in_place(rows: Tensor) -> Tensor:
            return rows.index_select(0, back).view(*chosen.shape, -1)

        hidden = _by_expert(self.up, grouped(x.expand(len(chosen), *x.shape)), counts)
        hidden = self.activate(hidden if self.scale is None else self.scale(hidden))
        if self.inner_norm is not None:
            hidden = grouped(self.inner_norm(in_place(hidden)))
        return in_place(_by_expert(self.down, hidden, counts))


def _by_expert(stack: nn.Linear, rows: Tensor, counts: list[int]) -> Tensor:
    biases = [None] * len(counts) if stack.bias is None else stack.bias.chunk(len(counts))
    parts = zip(rows.split(counts), stack.weight.chunk(len(counts)), biases, strict=True)
    return torch.cat([F.linear(*part) for part in parts])
