"""Find a model's repeated blocks."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

from normlab.errors import ConfigError

BlockChoice = Iterable[nn.Module] | str | type[nn.Module] | None

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
# A second stack with this share of the largest one's parameters belongs with it, as a decoder does.
_PEER_SHARE = 0.25


def find_blocks(model: nn.Module, blocks: BlockChoice) -> dict[str, nn.Module]:
    """The blocks by their names in the model, as they were listed or defined."""
    names = {module: name for name, module in model.named_modules()}
    chosen = _guess(model) if blocks is None else _given(model, blocks)
    if not chosen:
        raise ConfigError(
            f"Found no repeated blocks in {type(model).__name__}. "
            "Name them: Probe(model, blocks=[model.first, model.second])."
        )
    for block in chosen:
        if not isinstance(block, nn.Module) or block not in names:
            raise ConfigError(f"blocks= holds a {type(block).__name__} that is not a module of the model.")
        if isinstance(block, torch.jit.ScriptModule):
            raise ConfigError(
                "A TorchScript block does not support hooks. Probe the model that it was made from."
            )
    if len(set(chosen)) < len(chosen):
        raise ConfigError("blocks= holds a module twice. List a shared block once; all its calls count.")
    return {names[block]: block for block in chosen}


def stack_of(model: nn.Module, depth: int) -> list[nn.Module]:
    """The largest stack of this many blocks; empty if there is none."""
    stacks = [stack for parent in model.modules() for stack in _stacks(parent)]
    if depth == 1:
        stacks += [
            [child]
            for parent in model.modules()
            if isinstance(parent, _CONTAINERS)
            for child in parent.children()
        ]
    with_parts = [stack for stack in stacks if len(stack) == depth and all(list(b.children()) for b in stack)]
    return max(with_parts, key=_size, default=[])


def _given(model: nn.Module, blocks: Iterable[nn.Module] | str | type[nn.Module]) -> list[nn.Module]:
    if isinstance(blocks, type):
        return [module for module in model.modules() if isinstance(module, blocks)]
    try:
        stack = model.get_submodule(blocks) if isinstance(blocks, str) else blocks
    except AttributeError as error:
        raise ConfigError(f"blocks={blocks!r}: {error}.") from None
    if isinstance(stack, _CONTAINERS):
        return list(stack.children())
    if not isinstance(stack, Iterable):
        raise ConfigError(
            f"blocks= is one {type(stack).__name__}. Give the list of blocks, its name or their class."
        )
    return list(stack)


def _guess(model: nn.Module) -> list[nn.Module]:
    """Blocks with parts beat single layers, and a list beats attributes; then the most parameters win."""
    ranked = [
        ((any(any(True for _ in b.children()) for b in stack), isinstance(parent, _CONTAINERS)), stack)
        for parent in model.modules()
        for stack in _stacks(parent)
    ]
    if not ranked:
        return []
    best = max(rank for rank, _ in ranked)
    stacks = sorted((stack for rank, stack in ranked if rank == best), key=_size, reverse=True)
    chosen = list(stacks[0])
    for stack in stacks[1:]:
        if len(stack) > 1 and _size(stack) >= _PEER_SHARE * _size(stacks[0]) and not _overlap(stack, chosen):
            chosen += stack
    order = {module: place for place, module in enumerate(model.modules())}
    return sorted(chosen, key=order.__getitem__)


def _stacks(parent: nn.Module) -> Iterator[list[nn.Module]]:
    children = [child for child in parent.children() if any(True for _ in child.parameters())]
    if isinstance(parent, nn.ModuleList):
        yield from [children] if children else []
        return
    for kind in dict.fromkeys(map(type, children)):
        alike = [child for child in children if type(child) is kind]
        if len(alike) > 1:
            yield alike


def _size(stack: list[nn.Module]) -> int:
    return sum(p.numel() for block in stack for p in block.parameters())


def _overlap(first: list[nn.Module], second: list[nn.Module]) -> bool:
    return not set(nn.ModuleList(first).modules()).isdisjoint(nn.ModuleList(second).modules())
