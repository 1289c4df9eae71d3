"""Whether the stream grows and which norms it passes through, found by following the model, not by its name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map, tree_map_only

from normlab.model.block import Block
from normlab.model.buffers import preserved_buffers
from normlab.model.norms.base import Norm
from normlab.model.norms.none import NoNorm
from normlab.model.stream import Flow, Stream, shapes, states

View = Callable[[Stream], Tensor]


def grows(blocks: Iterable[Block], flow: Flow) -> bool:
    first = shapes(flow.stream)
    for block in blocks:
        flow = _through(block, flow)
        if shapes(flow.stream) != first:
            return True
    return False


def norms_on_the_stream(blocks: Iterable[Block], flow: Flow, view: View) -> set[Norm]:
    """With its branches cut out, a block has such norms if no path leads around them, as in Post-LN."""
    found: set[Norm] = set()
    for block in blocks:
        random = tree_map(lambda state: torch.randn_like(state, requires_grad=True), flow.stream)
        found |= _in_block(block, replace(flow, stream=random), view)
        flow = _through(block, flow)
    return found


def _through(block: Block, flow: Flow) -> Flow:
    stream, context = block(flow.stream, flow.context)
    return Flow(stream, flow.real, context)


def _in_block(block: Block, flow: Flow, view: View) -> set[Norm]:
    norms = [m for m in block.modules() if isinstance(m, Norm) and not isinstance(m, NoNorm)]
    outputs: dict[Norm, Tensor] = {}

    def reaching(tensors: Sequence[Tensor], on_norm: Callable[..., Any]) -> list[bool]:
        with ExitStack() as hooks:
            for _, branch in block.sublayers:
                hooks.enter_context(branch.register_forward_hook(_detached))
            for norm in norms:
                hooks.enter_context(norm.register_forward_hook(on_norm))
            leaving = view(_through(block, flow).stream)
        sources = [*tensors, *outputs.values()]
        if not (leaving.requires_grad and sources):
            return [False] * len(sources)
        gradients = torch.autograd.grad(leaving, sources, torch.randn_like(leaving), materialize_grads=True)
        return [bool(gradient.any()) for gradient in gradients]

    def remember(norm: Norm, inputs: Any, output: Tensor) -> None:
        if output.requires_grad:
            outputs[norm] = output

    if any(reaching(states(flow.stream), _detached)):
        return set()
    return {norm for reaches, norm in zip(reaching([], remember), outputs, strict=True) if reaches}


def _detached(module: nn.Module, inputs: Any, output: Any) -> Any:
    return tree_map_only(Tensor, Tensor.detach, output)


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Only the stream takes a gradient, and no statistic or generator moves."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    modes = {module: module.training for module in model.modules()}
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), preserved_buffers(model):
        model.eval().requires_grad_(False)
        try:
            yield
        finally:
            for parameter in trainable:
                parameter.requires_grad_()
            for module, mode in modes.items():
                module.training = mode
