"""What the trainer and the recorder know of a model. Ours declares it; that of any other is discovered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from normlab.model.norms.base import CurrentBatch
from normlab.model.parametrizations.base import Role, Scaling
from normlab.model.placements.base import Placement
from normlab.model.stream import Flow, Stream

Watch = Callable[[Stream], None]
ModelCall = Callable[[nn.Module, Tensor, Tensor | None], Tensor]
"""From a model or its DDP wrapper, token ids [B, T] and their padding mask to the logits [B, T, V]."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """A weight, or one of the equal parts of a fused weight, as the queries are of a projection to all three."""

    role: str
    """query, key, value, out, ffn_in, ffn_out or other; outside the blocks, embedding, positions or head."""
    parameter: nn.Parameter
    part: int = 0
    parts: int = 1
    dim: int = 0
    """The dimension along which the parts lie. GPT-2 stores its weights transposed."""
    of_experts: bool = False
    """The weight is [experts, rows, columns], as transformers stores them."""

    @property
    def shape(self) -> torch.Size:
        sizes = list(self.parameter.shape)
        sizes[self.dim] //= self.parts
        return torch.Size(sizes)

    @property
    def start(self) -> int:
        return self.part * self.shape[self.dim]

    def cut(self, held: Tensor, offset: int = 0) -> Tensor:
        """A view of this matrix in the parameter or its gradient, or in a shard of them that begins at `offset`."""
        start, size = self.start - offset, self.shape[self.dim]
        return held[(*[slice(None)] * self.dim, slice(max(start, 0), max(start + size, 0)))]


@dataclass(frozen=True, eq=False)
class BranchLayout:
    name: str
    """attn or ffn, as the names of recorded columns begin."""
    parameters: Sequence[nn.Parameter]
    """Without those of its norms."""
    module: nn.Module | None = None
    """None where no one module computes the branch."""


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """A parameter that several blocks share is listed in the first. Frozen parameters are listed too."""

    module: nn.Module
    branches: Sequence[BranchLayout]
    rest: Sequence[nn.Parameter]
    """The parameters of its norms, gates and connections."""
    matrices: Sequence[Matrix]

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [*(p for branch in self.branches for p in branch.parameters), *self.rest]


class Forward(Protocol):
    def __call__(
        self, model: nn.Module, tokens: Tensor, real: Tensor | None, picked: Tensor, watch: Watch | None
    ) -> Tensor:
        """The logits [len(picked), V] at the picked flat positions. `watch` sees each block's output.

        `model` is the model or its DDP wrapper, and `real` is false at padding.
        """


class Stages(Protocol):
    """A model that can be run one block at a time, as the probes' extra passes need."""

    batch: CurrentBatch
    placement: Placement

    def embed(self, tokens: Tensor, real: Tensor | None = None) -> Flow: ...

    def through(self, block: nn.Module, flow: Flow) -> Flow: ...

    def read_out(self, stream: Stream, picked: Tensor | None = None) -> Tensor: ...


def first_tensor(output: Any) -> Tensor:
    """Many blocks return a tuple that begins with the stream."""
    stream: Tensor = output[0] if isinstance(output, tuple | list) else output
    return stream


@dataclass(frozen=True, eq=False)
class Layout:
    """The defaults describe a plain module from token ids [B, T] to logits [B, T, V]."""

    model: nn.Module
    blocks: Sequence[BlockLayout]
    roles: Mapping[nn.Parameter, Role] = field(default_factory=dict)
    """Of every parameter; see `roles.assign_roles`. Only training needs them."""
    outer_matrices: Sequence[Matrix] = ()
    """The embeddings and the head's weight."""
    head: nn.Module | None = None
    view: Callable[[Stream], Tensor] = first_tensor
    """From what `watch` sees to the [B, T, D] that is measured as the stream."""
    forward: Forward | None = None
    """For a model that picks positions and shows its stream itself. Any other has `call`. Use `logits`."""
    call: ModelCall = lambda model, tokens, real: model(tokens)
    scaling: Callable[[Role, str], Scaling] = lambda role, update: Scaling()
    """The parametrisation's factors for a role, under an optimiser with this kind of update."""
    scales_branches: bool = False
    """Whether the parametrisation has a factor for the branches."""
    set_progress: Callable[[int, int], None] = lambda steps_done, steps: None
    """Moves the model's own schedules, before each step and each evaluation."""
    project: Callable[[Iterable[tuple[str, Tensor]]], None] = lambda weights: None
    """Changes the (role, matrix) pairs of `matrices` in place after each optimiser step."""
    after_step: Callable[[], None] = lambda: None
    """The model's own rules for its buffers, after each optimiser step and on every rank."""
    auxiliary_loss: Callable[[], Tensor | float] = lambda: 0.0
    """What the last forward pass adds to the objective, as a mean over its real tokens."""
    parts_to_compile: Callable[[], Sequence[nn.Module]] | None = None
    """Where these are not the blocks."""
    stages: Stages | None = None
    attention_exits: Sequence[nn.Module] = ()
    """Of a model without stages: the layer that takes the attention's output in each block, if all are known."""
    may_skip_parameters: bool = False
    """Whether a forward pass may leave some out, such as an expert that no token chose. DDP must know."""
    notes: Sequence[str] = ()
    """What the user should hear about the model."""

    @property
    def matrices(self) -> list[Matrix]:
        """From the input side to the head."""
        heads = [matrix for matrix in self.outer_matrices if matrix.role == "head"]
        embeddings = [matrix for matrix in self.outer_matrices if matrix.role != "head"]
        return [*embeddings, *(matrix for block in self.blocks for matrix in block.matrices), *heads]

    @property
    def outside(self) -> list[nn.Parameter]:
        """The parameters of no block."""
        inside = {p for block in self.blocks for p in block.parameters}
        return [p for p in self.model.parameters() if p not in inside]

    def logits(
        self,
        tokens: Tensor,
        real: Tensor | None,
        picked: Tensor,
        watch: Watch | None = None,
        wrapper: nn.Module | None = None,
    ) -> Tensor:
        """As `Forward` describes it, for any model. `wrapper` is called in the model's place."""
        model = self.model if wrapper is None else wrapper
        if self.forward is not None:
            return self.forward(model, tokens, real, picked, watch)
        with ExitStack() as hooks:
            if watch is not None:
                for block in self.blocks:
                    hooks.enter_context(
                        block.module.register_forward_hook(lambda _, __, output: watch(first_tensor(output)))
                    )
            logits = self.call(model, tokens, real).flatten(0, 1)
        return logits if len(picked) == len(logits) else logits.index_select(0, picked)

    @torch.no_grad()
    def project_whole(self) -> None:
        """`project`, where this process holds the whole matrices."""
        self.project((matrix.role, matrix.cut(matrix.parameter.detach())) for matrix in self.matrices)

    def after(self, move: Callable[[], object]) -> "Layout":
        """The layout after `move`, which may replace parameters under their names, as sharding does."""
        names = {p: name for name, p in self.model.named_parameters()}
        move()
        now = {p: self.model.get_parameter(name) for p, name in names.items()}

        def moved(matrices: Sequence[Matrix]) -> list[Matrix]:
            return [replace(matrix, parameter=now[matrix.parameter]) for matrix in matrices]

        blocks = [
            BlockLayout(
                block.module,
                [replace(one, parameters=[now[p] for p in one.parameters]) for one in block.branches],
                [now[p] for p in block.rest],
                moved(block.matrices),
            )
            for block in self.blocks
        ]
        roles = {now[p]: role for p, role in self.roles.items()}
        return replace(self, blocks=blocks, roles=roles, outer_matrices=moved(self.outer_matrices))
