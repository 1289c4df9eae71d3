"""Our own model's layout."""

from torch import nn

from normlab.model.block import Block
from normlab.model.encoder import Encoder
from normlab.model.layout import BlockLayout, BranchLayout, Layout, Matrix
from normlab.model.place import BRANCHES
from normlab.model.roles import assign_roles, in_norms


def layout_of(model: Encoder) -> Layout:
    """It traces the model, so ask while that is on the CPU and not compiled."""
    seen: set[nn.Parameter] = set()
    blocks = [_block_layout(block, seen) for block in model.blocks]
    tables = {"embedding": model.embedding.weight, "positions": model.positions, "head": model.head.weight}
    outer = [Matrix(role, table) for role, table in tables.items() if isinstance(table, nn.Parameter)]
    embeddings = [matrix.parameter for matrix in outer if matrix.role != "head"]
    normed_stream = bool(model.stream_norms)
    return Layout(
        model,
        blocks,
        assign_roles(
            model,
            blocks,
            embeddings + ([] if model.embedding_gain is None else [model.embedding_gain]),
            model.head,
            no_decay=() if model.placement.decay_embeddings else embeddings,
            on_stream=[p for norm in model.stream_norms for p in norm.parameters()],
        ),
        outer,
        model.head,
        view=model.placement.view,
        forward=lambda model, tokens, real, picked, watch: model(tokens, real, picked, watch),
        scaling=lambda role, update: model.parametrization.scaling(role, update, normed_stream),
        scales_branches=model.scales_branches,
        set_progress=model.set_progress,
        project=model.placement.project,
        after_step=model.after_step,
        auxiliary_loss=lambda: model.auxiliary_loss,
        parts_to_compile=model.parts_to_compile,
        stages=model,
    )


def _block_layout(block: Block, seen: set[nn.Parameter]) -> BlockLayout:
    def claim(module: nn.Module, without: set[nn.Parameter]) -> list[nn.Parameter]:
        new = [p for p in module.parameters() if p not in seen and p not in without]
        seen.update(new)
        return new

    norms = in_norms(block)
    branches = [branch for _, branch in block.sublayers]
    layouts = [
        BranchLayout(name, claim(branch, norms), branch)
        for name, branch in zip(BRANCHES, branches, strict=True)
    ]
    matrices = [
        Matrix(role, linear.get_parameter("weight"), part, len(roles))
        for branch in branches
        for linear, roles in branch.linears()
        for part, role in enumerate(roles)
    ]
    return BlockLayout(block, layouts, claim(block, set()), matrices)
