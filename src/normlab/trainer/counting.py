"""Count a model's parameters and FLOPs without giving them memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from normlab.config import Config
from normlab.model.attentions.base import Attention
from normlab.model.factory import new_model
from normlab.model.flops import flops_per_token
from normlab.model.foreign.blocks import stack_of
from normlab.model.parametrizations.base import Parametrization
from normlab.trainer.limits import Size

# Even, since some designs alternate between two kinds of block.
_SHALLOW, _DEEPER = 2, 4
# Another's blocks may differ in any pattern, so this many are built.
_MOST_FOREIGN = 128


class Cost(NamedTuple):
    size: Size
    flops: float | None
    """For each token."""


def cost(config: Config, vocab_size: int) -> Cost:
    """Of the model at its own depth."""
    if config.is_foreign:
        return Cost(Size(vocab_size, *count(config, vocab_size)), None)
    model = _on_meta(config, config.depth, vocab_size)
    in_blocks, whole = (
        sum(p.numel() for p in part.parameters()) for part in (model.get_submodule("blocks"), model)
    )
    return Cost(
        Size(vocab_size, in_blocks, whole - in_blocks, _keeps_logits(model)), flops_per_token(model, config)
    )


def _keeps_logits(model: nn.Module) -> bool:
    return any(not part.fused for part in model.modules() if isinstance(part, Attention))


def count(config: Config, vocab_size: int) -> tuple[int, int, bool]:
    """The parameters in the blocks and outside them, and whether attention keeps its logits for backward.

    Two shallow models stand in for one that may be too deep to build.
    """
    if config.is_foreign:
        model = _on_meta(config, depth := min(config.depth, _MOST_FOREIGN), vocab_size)
        in_blocks = sum(p.numel() for p in nn.ModuleList(stack_of(model, depth)).parameters())
        is_eager = getattr(getattr(model, "config", None), "_attn_implementation", None) == "eager"
        return (
            in_blocks * config.depth // depth,
            sum(p.numel() for p in model.parameters()) - in_blocks,
            is_eager,
        )
    models = [_on_meta(config, depth, vocab_size) for depth in (_SHALLOW, _DEEPER)]
    shallow, deeper = (sum(p.numel() for p in model.parameters()) for model in models)
    each = (deeper - shallow) // (_DEEPER - _SHALLOW)
    return each * config.depth, shallow - each * _SHALLOW, _keeps_logits(models[0])


def _on_meta(config: Config, depth: int, vocab_size: int) -> nn.Module:
    # A parametrisation adds no parameters, but may run the model to find its factors.
    target = f"{Parametrization.__module__}.{Parametrization.__name__}"
    standard = config.parametrization.model_copy(update={"target": target, "params": {}})
    with _parameters_on_meta():
        return new_model(
            config.model_copy(update={"depth": depth, "parametrization": standard}),
            vocab_size,
            with_weights=False,
        )


@contextmanager
def _parameters_on_meta() -> Iterator[None]:
    """Not `torch.device("meta")`: a constant that a method makes at import, or caches, would stay without values."""
    moved: dict[nn.Parameter, nn.Parameter] = {}

    def move(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        if not parameter.is_meta and parameter not in moved:
            moved[parameter] = nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
        return moved.get(parameter, parameter)

    with register_module_parameter_registration_hook(move):  # type: ignore[arg-type]
        yield
