"""Embeddings, the loop over the blocks, and the head."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from normlab.config import Config
from normlab.errors import ConfigError
from normlab.model.attentions.soft_cap import capped
from normlab.model.block import Block
from normlab.model.buffers import preserved_buffers
from normlab.model.component import Component
from normlab.model.init import OUTSIDE_BLOCKS, Linear, depth_gain, derived_seed, fill
from normlab.model.norms.base import Norm
from normlab.model.parametrizations.base import Parametrization
from normlab.model.placements.base import Placement
from normlab.model.positions import rotations, sinusoids
from normlab.model.precision import scaled
from normlab.model.site import Site, instantiate
from normlab.model.stream import Context, Flow, Stream, current
from normlab.model.stream_norms import frozen, grows, norms_on_the_stream
from normlab.model.unused import refuse_unused_groups, refuse_unused_in_ffn


class Blocks(nn.ModuleList):
    """It tells a type checker what the list holds."""

    def __iter__(self) -> Iterator[Block]:
        return cast(Iterator[Block], super().__iter__())


class Encoder(nn.Module):
    """Token ids [B, T] to logits [B, T, V]. `real` is false at padding."""

    def __init__(self, config: Config, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        site = Site(config, layer=config.depth)
        self.batch, self.parametrization = site.batch, site.parametrization
        # A method's own random parameters are reproducible, and leave the caller's generator alone.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed(config.seed, "methods"))
            self.embedding = nn.Embedding(vocab_size, config.width)
            learned = config.positions == "learned"
            self.positions = nn.Parameter(torch.empty(config.seq_len, config.width)) if learned else None
            self.placement = instantiate(config.placement, Placement, site)
            self.blocks = Blocks(
                Block(site.sublayers(layer), self.placement) for layer in range(config.depth)
            )
            self.head = Linear(config.width, vocab_size, config.bias and config.head_bias)
            self.logit_scale = self.placement.logit_scale(site, vocab_size)
            gain = site.norm().embedding_gain(config.width) if "norm" in site.used else None
        refuse_unused_groups(config, site.used)
        self.embedding_gain = None if gain is None else nn.Parameter(torch.full((1,), float(gain)))
        self._scheduled, self._stepped = self._overriding("set_progress"), self._overriding("after_step")
        self.auxiliary_loss: Tensor | float = 0.0
        """Of the last forward pass: the FFNs' own losses, as a mean over the blocks and the real tokens."""
        self._embedding_scale = 1.0
        self._initialise(site, gain or 1.0)
        if config.ffn.own:
            refuse_unused_in_ffn(config, next(iter(self.blocks)).ffn)
        self.scales_branches = False
        """Whether the parametrisation has a factor for the branches, even if it is 1 at this depth."""
        if type(self.parametrization).branch_scale is not Parametrization.branch_scale:
            scale = self.parametrization.branch_scale(bool(self.stream_norms))
            self.scales_branches = scale != 1 or not self.stream_norms
            for block in self.blocks:
                block.branch_scale = scale

    @cached_property
    def stream_norms(self) -> set[Norm]:
        """The blocks' norms that the stream itself passes through. Ask before the blocks are compiled."""
        try:
            with frozen(self):
                return norms_on_the_stream(self.blocks, self._any_flow(), self.placement.view)
        except AttributeError as error:
            # nn.Module would report a method's typo as a missing `stream_norms`.
            raise RuntimeError(str(error)) from error

    def stream_grows(self) -> bool:
        with frozen(self):
            return grows(self.blocks, self._any_flow())

    def parts_to_compile(self) -> list[nn.Module]:
        """The blocks; or only their branches if the stream grows, since each block would need its own graph."""
        if self.stream_grows():
            return [branch for block in self.blocks for _, branch in block.sublayers]
        return list(self.blocks)

    def forward(
        self,
        tokens: Tensor,
        real: Tensor | None = None,
        picked: Tensor | None = None,
        watch: Callable[[Stream], None] | None = None,
    ) -> Tensor:
        """`picked` indexes the flattened positions to give logits for; `watch` sees each block's output."""
        return self.read_out(self.last_stream(tokens, real, watch), picked)

    def last_stream(
        self, tokens: Tensor, real: Tensor | None = None, watch: Callable[[Stream], None] | None = None
    ) -> Stream:
        flow = self.embed(tokens, real)
        for block in self.blocks:
            flow = self.through(block, flow)
            if watch is not None:
                watch(flow.stream)
        if (loss := flow.context.loss) is not None:
            counted = torch.ones_like(loss, dtype=torch.bool) if flow.real is None else flow.real
            self.auxiliary_loss = loss.where(counted, 0).sum() / counted.sum().clamp_min(1) / len(self.blocks)
        return flow.stream

    def embed(self, tokens: Tensor, real: Tensor | None = None) -> Flow:
        config, length = self.config, tokens.shape[1]
        x, rotation = scaled(self.embedding(tokens), self._embedding_scale), None
        if self.positions is not None:
            if length > config.seq_len:
                raise ValueError(f"{length} tokens, but learned positions end at seq_len={config.seq_len}.")
            x = x + self.positions[:length]
        if self.embedding_gain is not None:
            x = x * self.embedding_gain
        if config.positions == "sinusoidal":
            x = x + self.placement.sinusoid_scale * sinusoids(length, config.width, x.dtype, x.device)
        elif config.positions == "rope":
            head_width = config.width // config.heads
            rotation = rotations(length, config.heads, head_width, config.rope_base, x.dtype, x.device)
        self.batch.real = real = None if real is None else real.bool()
        stream = self.placement.enter(F.dropout(x, config.dropout, self.training))
        # Layer drop joins and splits streams along the batch, which it must be able to find.
        shape = getattr(current(stream), "shape", None)
        if shape is None or shape[-3:-1] != tokens.shape:
            given = f"a {type(current(stream)).__name__}" if shape is None else f"the shape {tuple(shape)}"
            raise ConfigError(
                f"placement={config.placement.name}: enter() gives {given} for tokens of {tuple(tokens.shape)}. "
                "Give [B, T, D], or [S, B, T, D] for several streams, or a tuple of such states."
            )
        return Flow(stream, real, Context(rotation, None if real is None else self._allowed(real)))

    def through(self, block: nn.Module, flow: Flow) -> Flow:
        if not (self.config.recompute and torch.is_grad_enabled()):
            stream, context = block(flow.stream, flow.context)
        else:
            again = partial(self._recompute_contexts, block, flow.real)
            stream, context = checkpoint(
                block, flow.stream, flow.context, use_reentrant=False, context_fn=again
            )
        return Flow(stream, flow.real, context)

    def read_out(self, stream: Stream, picked: Tensor | None = None) -> Tensor:
        hidden = scaled(self.placement.exit(stream), self.parametrization.head_scale)
        logits: Tensor = self.head(hidden if picked is None else hidden.flatten(0, 1).index_select(0, picked))
        if self.logit_scale is not None:
            logits = self.logit_scale(logits)
        return capped(logits, self.config.logit_soft_cap) if self.config.logit_soft_cap else logits

    def matrices(self) -> Iterator[tuple[str, Tensor]]:
        yield "embedding", self.embedding.weight.detach()
        if self.positions is not None:
            yield "positions", self.positions.detach()
        for block in self.blocks:
            yield from block.matrices()
        yield "head", self.head.weight.detach()

    def set_progress(self, steps_done: int, steps: int | None = None) -> None:
        for module in self._scheduled:
            module.set_progress(steps_done, self.config.steps if steps is None else steps)

    @torch.no_grad()
    def project(self) -> None:
        self.placement.project(self.matrices())
        self.after_step()

    @torch.no_grad()
    def after_step(self) -> None:
        for module in self._stepped:
            module.after_step()

    def __getstate__(self) -> dict[str, Any]:
        # A tensor that is part of a graph cannot be copied.
        return {**super().__getstate__(), "auxiliary_loss": 0.0}  # type: ignore[no-untyped-call]

    def _overriding(self, hook: str) -> list[Component]:
        parts = (module for module in self.modules() if isinstance(module, Component))
        return [part for part in parts if getattr(type(part), hook) is not getattr(Component, hook)]

    def _any_flow(self) -> Flow:
        return self.embed(torch.zeros(2, 2, dtype=torch.long, device=self.embedding.weight.device))

    def _allowed(self, real: Tensor) -> Tensor:
        itself = torch.eye(real.shape[1], dtype=torch.bool, device=real.device)
        # Every position may see itself, so that a row of padding has a softmax too.
        allowed = (real[:, None, None, :] | itself).contiguous()
        return allowed.tril() if self.config.causal else allowed

    def _recompute_contexts(
        self, block: nn.Module, real: Tensor | None
    ) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
        @contextmanager
        def again() -> Iterator[None]:
            self.batch.real = real
            with preserved_buffers(block):
                yield

        return nullcontext(), again()

    def _initialise(self, site: Site, embedding_gain: float) -> None:
        config = self.config
        # Divided by the gain, so that the stream starts at the same size under every norm.
        embedding_std = config.embedding_std / embedding_gain
        embedding_std *= depth_gain(config, OUTSIDE_BLOCKS, "embedding")
        fill(self.embedding.weight, config, OUTSIDE_BLOCKS, "embedding", embedding_std)
        if self.positions is not None:
            fill(self.positions, config, OUTSIDE_BLOCKS, "positions", embedding_std)
        head_std = site.init_std("head", self.head.weight)
        fill(self.head.weight, config, OUTSIDE_BLOCKS, "head", head_std)
        if config.tie_embeddings:
            # With this factor both the stream and the logits start as large as in the untied model.
            self.embedding.weight, self._embedding_scale = self.head.weight, embedding_std / head_std
        # DeepNorm's init, for one, must not be shrunk twice.
        is_own = config.init == "depth_scaled" and self._placement_init_follows_depth()
        for layer, block in enumerate(self.blocks):
            seen: list[str] = []
            for role, matrix in block.matrices():
                std = (
                    site.init_std(role, matrix)
                    * (1.0 if is_own else depth_gain(config, layer, role))
                    * self.placement.init_gain(role)
                )
                fill(matrix, config, layer, f"{role}{seen.count(role)}", std)
                seen.append(role)
        with torch.no_grad():
            self.placement.project(self.matrices())

    def _placement_init_follows_depth(self) -> bool:
        if type(self.placement).init_gain is Placement.init_gain:
            return False
        config = self.config.model_copy(update={"depth": 2 * self.config.depth})
        with torch.random.fork_rng(devices=[]):
            deeper = instantiate(config.placement, Placement, Site(config, layer=config.depth))
        roles = ("value", "out", "ffn_in", "ffn_out")
        return any(deeper.init_gain(role) != self.placement.init_gain(role) for role in roles)
