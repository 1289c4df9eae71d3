"""The whole layout of a foreign model, as training needs it, and the refusal of a model that cannot have one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from normlab.config import Config
from normlab.errors import ConfigError, Refused
from normlab.model.foreign.blocks import stack_of
from normlab.model.foreign.discovery import discover_layout
from normlab.model.foreign.tracing import ModuleCall, calls_in, on_the_stream
from normlab.model.layout import Layout, Matrix, ModelCall, first_tensor
from normlab.model.parametrizations.base import Parametrization
from normlab.model.passes import Traceless, is_norm, outermost_norms
from normlab.model.place import Place
from normlab.model.roles import assign_roles
from normlab.model.site import instantiate

_LONGEST_TRIAL = 64
# Rounding moves the logits by less, as when other tokens choose other experts.
_LEAK = 1e-4
_WAKING_STD = 0.05


def trainable_layout(model: nn.Module, call: ModelCall, config: Config, targets: int) -> Layout:
    """It runs the model, so ask while that is on the CPU. The logits must cover `targets` token ids."""
    label, length = f"model={config.model.name}", min(config.seq_len, _LONGEST_TRIAL)
    # Rows and positions differ in number, so that their axes can be told apart.
    tokens = _random_tokens(targets, 1 if length == 2 else 2, length)
    logits, calls = calls_in(model, lambda: call(model, tokens, None))
    shape = tuple(getattr(logits, "shape", ()))
    if len(shape) != 3 or shape[:2] != tokens.shape or shape[2] < targets:
        raise ConfigError(
            f"{label} must map token ids [B, T] to logits [B, T, vocab_size] at every position, but for "
            f"{list(tokens.shape)} it returns {list(shape) or type(logits).__name__}."
        )
    blocks = _block_calls(model, calls, config)
    found = discover_layout(model, [block.module for block in blocks])
    if not any(m.parameter.requires_grad for block in found.blocks for m in block.matrices):
        raise ConfigError(f"The blocks of {label} have no matrix to train.")

    by_module = defaultdict(list)
    for one in calls:
        by_module[one.module].append(one)
    passed = [
        norm
        for block in blocks
        for norm in on_the_stream(block, [c for n in outermost_norms(block.module) for c in by_module[n]])
    ]
    outside = set(found.outside)
    tables = [m for m in by_module if isinstance(m, nn.Embedding) and m.weight in outside]
    words = next((table for table in tables if table.num_embeddings >= targets), None)
    outer = [
        Matrix("embedding" if one is words else "positions", one.get_parameter("weight")) for one in tables
    ]
    head = next((one.module for one in reversed(calls) if _is_head(one, logits, outside)), None)
    roles = assign_roles(
        model,
        found.blocks,
        [table.get_parameter("weight") for table in by_module if isinstance(table, nn.Embedding)],
        head,
        no_decay=[p for name, p in model.named_parameters() if name.endswith("bias")],
        on_stream=[p for norm in passed for p in norm.parameters()],
        norms=[p for norm in filter(is_norm, model.modules()) for p in norm.parameters()],
    )
    if config.head_lr_scale != 1 and not any(role.kind == "head" and role.decays for role in roles.values()):
        raise Refused(
            f"head_lr_scale has no effect: {label} has no head with a matrix of its own. A head that is tied "
            "to the embeddings takes embedding_lr_scale."
        )
    rates = instantiate(config.parametrization, Parametrization, Place(config, config.depth))
    return replace(
        found,
        roles=roles,
        outer_matrices=outer + ([] if head is None else [Matrix("head", head.get_parameter("weight"))]),
        head=head,
        view=_view(blocks, tokens, label),
        call=call,
        scaling=lambda role, update: rates.scaling(role, update, bool(passed)),
        attention_exits=_attention_exits(found, list(by_module)),
        may_skip_parameters=any(
            "expert" in name or (module not in by_module and list(module.parameters(recurse=False)))
            for name, module in model.named_modules()
        ),
        notes=_check_causality(model, call, config, targets, length),
    )


def recompute_blocks(layout: Layout) -> None:
    for block in layout.blocks:
        vars(block.module)["forward"] = partial(_recomputed, block.module.forward)


def _recomputed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)


def _random_tokens(targets: int, rows: int, length: int) -> Tensor:
    """The last target closes a document, and a pretrained model has another id for that."""
    return torch.randint(targets - 1, (rows, length), generator=torch.Generator().manual_seed(0))


def _block_calls(model: nn.Module, calls: Sequence[ModuleCall], config: Config) -> list[ModuleCall]:
    stack = set(stack_of(model, config.depth))
    blocks = [one for one in calls if one.module in stack]
    if len(blocks) != config.depth or set(Counter(one.module for one in blocks).values()) != {1}:
        raise Refused(
            f"Found no {config.depth} blocks in model={config.model.name} that each run once, so its layers cannot "
            "be recorded. Keep one module for each layer in an nn.ModuleList. Layers that share a module, as "
            "ALBERT's do, can be watched with normlab.Probe."
        )
    return blocks


def _view(blocks: Sequence[ModuleCall], tokens: Tensor, label: str) -> Callable[[Any], Tensor]:
    shapes = {() if block.result is None else tuple(block.result.shape) for block in blocks}
    axes = {shape[:-1] for shape in shapes}
    if len(shapes) == 1 and axes == {tuple(tokens.shape)}:
        return first_tensor
    if len(shapes) == 1 and axes == {tuple(tokens.T.shape)}:
        return lambda stream: first_tensor(stream).transpose(0, 1)
    raise Refused(
        f"The blocks of {label} must each return the stream, [B, T, D], or a tuple that begins with it. "
        f"For token ids {list(tokens.shape)} they return {' and '.join(str(list(one)) for one in sorted(shapes))}."
    )


def _is_head(call: ModuleCall, logits: Tensor, outside: set[nn.Parameter]) -> bool:
    weight = dict(call.module.named_parameters(recurse=False)).get("weight")
    is_layer = weight is not None and weight in outside and weight.ndim == 2
    is_table = isinstance(call.module, nn.Embedding)
    return is_layer and not is_table and call.result is not None and call.result.shape[-1] == logits.shape[-1]


def _attention_exits(layout: Layout, called: Sequence[nn.Module]) -> list[nn.Module]:
    weights = {m.parameter for block in layout.blocks for m in block.matrices if m.role == "out"}
    exits = [module for module in called if not weights.isdisjoint(module.parameters(recurse=False))]
    return exits if len(exits) == len(layout.blocks) else []


def _check_causality(
    model: nn.Module, call: ModelCall, config: Config, targets: int, length: int
) -> list[str]:
    """Refuses a model that could read its answers, and returns the note for one that sees too little."""
    cuts = torch.tensor([1, length // 2, min(length // 2 + 1, length - 1), length - 1])
    tokens = _random_tokens(targets, len(cuts), length)
    earlier = torch.arange(length) < cuts[:, None]
    changed = tokens.where(earlier, (tokens + 1) % (targets - 1))
    # A branch that starts at zero would hide what it sees.
    asleep = [p for p in model.parameters() if p.is_floating_point() and not p.any()]
    with Traceless(model)():
        torch.default_generator.manual_seed(0)
        for parameter in asleep:
            parameter.normal_(std=_WAKING_STD)
        before, after = (call(model, ids, None)[earlier].double() for ids in (tokens, changed))
        for parameter in asleep:
            parameter.zero_()
    moved = float((after - before).abs().amax() / before.square().mean().sqrt())
    if config.causal and moved > _LEAK:
        raise Refused(
            f"model={config.model.name} sees later tokens: changing them moves earlier logits by up to {moved:.2g} "
            f"of their size. Under objective={config.objective} it could read its answers. Give its attention a "
            "causal mask, and keep batch statistics out of it; or use objective=mlm."
        )
    if moved == 0 and not config.causal:
        return [
            f"model={config.model.name} sees only earlier tokens, while objective={config.objective} is meant for "
            "a model that sees both sides. For next-token prediction, add objective=clm."
        ]
    return []
