"""The user's own model: a function in a YAML of configs/model/."""

import inspect

from torch import Tensor, nn

from normlab.config import Config
from normlab.errors import ConfigError, Refused
from normlab.model.layout import ModelCall, first_tensor
from normlab.model.site import instantiate, load_class

# Both are true, or 1, at real tokens.
_MASK_ARGUMENTS = ("real", "attention_mask")


def own_model(config: Config, vocab_size: int) -> nn.Module:
    sizes = {"vocab_size": vocab_size, "depth": config.depth, "width": config.width}
    if sizes.keys() <= inspect.signature(load_class(config.model, object)).parameters.keys():
        model = instantiate(config.model, object, **sizes)  # type: ignore[arg-type]
    else:
        model = instantiate(config.model, object, *sizes.values())
    if not isinstance(model, nn.Module):
        raise ConfigError(
            f"model={config.model.name} should return an nn.Module, not a {type(model).__name__}."
        )
    return model.train()


def call_of(model: nn.Module, config: Config) -> ModelCall:
    taken = inspect.signature(model.forward).parameters
    argument = next((name for name in _MASK_ARGUMENTS if name in taken), None)
    # Padding comes last in a row, so a causal model never sees it.
    if argument is None and not (config.data.packed or config.causal):
        raise Refused(
            f"With data.packed=false, model={config.model.name} would attend to padding. Give its forward an "
            "argument `real`, [B, T] and false at padding, or use data.packed=true."
        )

    def call(model: nn.Module, tokens: Tensor, real: Tensor | None) -> Tensor:
        output = model(tokens) if real is None or argument is None else model(tokens, **{argument: real})
        return first_tensor(getattr(output, "logits", output))

    return call
