"""The model under inspection, and the calls that are made of it."""

import copy
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from normlab.errors import ConfigError, Refused
from normlab.external.hooks import first_stream
from normlab.model.encoder import Encoder
from normlab.model.foreign.blocks import BlockChoice, find_blocks
from normlab.model.passes import forked_generators
from normlab.model.stream import current
from normlab.probe.activations import wide
from normlab.probe.notes import describe
from normlab.probe.tensors import is_distributed, is_measurable

LossOfOutput = Callable[[Any], Tensor]


@dataclass(frozen=True)
class PassArguments:
    """Of one forward pass."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    loss: LossOfOutput | None = None
    """Without it, the loss is the one that the model returns, if any."""
    cpu_rng: Tensor | None = None
    device_rng: Tensor | None = None
    method: str = "forward"

    @classmethod
    def of(cls, batch: Any, loss: LossOfOutput | None) -> "PassArguments":
        if isinstance(batch, Mapping):
            return cls((), dict(batch), loss)
        if isinstance(batch, Tensor | tuple | list):
            return cls((batch,) if isinstance(batch, Tensor) else tuple(batch), {}, loss)
        raise ConfigError(
            f"batch is a {type(batch).__name__}. Give a tensor, or a tuple or a dict of the model's arguments."
        )

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves([self.args, dict(self.kwargs)]) if isinstance(leaf, Tensor)]

    def loss_of(self, output: Any) -> Tensor | None:
        if self.loss is not None:
            return self.loss(output).mean()
        named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        if isinstance(named, Tensor):
            return named.mean()
        parts = output if isinstance(output, tuple | list) else [output]
        scalars = [x for x in parts if isinstance(x, Tensor) and x.is_floating_point() and not x.ndim]
        return scalars[0] if len(scalars) == 1 else None

    def prediction(self, output: Any) -> Tensor | None:
        """The logits, or else the first output, without the positions that `attention_mask` calls padding."""
        found = first_stream([getattr(output, "logits", None), output, getattr(output, "__dict__", None)])
        if found is None:
            return None
        mask = self.kwargs.get("decoder_attention_mask", self.kwargs.get("attention_mask"))
        is_padded = isinstance(mask, Tensor) and found.ndim == 3 and found.shape[:2] == mask.shape
        return wide(found[torch.as_tensor(mask, device=found.device) != 0] if is_padded else found)


@dataclass(frozen=True)
class Passes:
    """What the model is run on."""

    description: str
    watched: Sequence[PassArguments]
    """For the activations."""
    scored: Sequence[PassArguments]
    """For the gradients and the layer drop, which cost many passes."""
    objective: str = "the loss that the model returns"
    spell: Callable[[int], str | None] | None = None
    """A token's text."""
    training: bool = False
    notes: Sequence[str] = ()


class Subject:
    """It converts and hooks the model freely, so a user's own goes through `private_copy` first."""

    def __init__(self, model: nn.Module, blocks: BlockChoice, training: bool = False) -> None:
        self.model = model.float().train(training)
        self.parameters = [p.requires_grad_() for p in model.parameters()]
        self.device = self.parameters[0].device
        self.names = {module: name or type(model).__name__ for name, module in model.named_modules()}
        self.blocks = list(_blocks(model, blocks))

    def __call__(self, call: PassArguments) -> Any:
        """Every pass draws the same random numbers, and gets tensors of its own to write into."""

        def placed(tensor: Tensor) -> Tensor:
            dtype = torch.float32 if tensor.is_floating_point() else None
            return tensor.detach().to(self.device, dtype, copy=True)

        args, kwargs = tree_map_only(Tensor, placed, (call.args, dict(call.kwargs)))
        with forked_generators(self.device):
            if call.cpu_rng is not None:
                torch.set_rng_state(call.cpu_rng)
            if call.device_rng is not None and self.device.type != "cpu":
                torch.get_device_module(self.device).set_rng_state(call.device_rng, self.device)
            return (self.model if call.method == "forward" else getattr(self.model, call.method))(
                *args, **kwargs
            )

    def stream(self, output: Any) -> Tensor | None:
        """What is measured of a block's output."""
        return self.model.placement.view(output[0]) if isinstance(self.model, Encoder) else self.state(output)

    def state(self, output: Any) -> Tensor | None:
        """What the next block computes on."""
        return current(output[0]) if isinstance(self.model, Encoder) else first_stream(output)


def _blocks(model: nn.Module, blocks: BlockChoice) -> Iterator[nn.Module]:
    try:
        yield from find_blocks(model, blocks).values()
    except ConfigError:
        if blocks is not None:
            raise
        # Nothing repeats, so each part that has weights is a layer.
        yield from [child for child in model.children() if list(child.parameters())] or [model]


def _check_weights(model: nn.Module) -> None:
    if not list(model.parameters()):
        raise ConfigError(f"{type(model).__name__} has no parameters to inspect.")
    if isinstance(model, torch.jit.ScriptModule):
        raise Refused("A TorchScript model does not support hooks. Inspect the model that it was made from.")
    for name, p in model.named_parameters():
        if nn.parameter.is_lazy(p) or is_distributed(p) or not is_measurable(p):
            raise Refused(
                f"{name} is quantised, sharded, offloaded or not yet initialised. "
                "inspect needs whole floating-point weights."
            )


def private_copy(model: Any, blocks: BlockChoice) -> tuple[nn.Module, BlockChoice]:
    """A copy without the wrappers for ranks and compiling, and the same choice of blocks in it."""
    if not isinstance(model, nn.Module):
        raise ConfigError(f"model is a {type(model).__name__}. Give an nn.Module, a folder or a Hub id.")
    chosen = None if blocks is None else list(find_blocks(model, blocks).values())
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or (
        "_orig_mod" in model._modules
    ):
        model = next(model.children())
    _check_weights(model)
    # A module may have kept an activation, and a tensor that is part of a graph cannot be copied.
    kept = (leaf for module in model.modules() for leaf in tree_leaves(vars(module)))
    known = {id(x): x.detach().clone() for x in kept if isinstance(x, Tensor) and not x.is_leaf}
    try:
        return copy.deepcopy((model, chosen), known)
    except Exception as error:
        raise Refused(
            f"inspect works on a copy of the model, and copying failed ({describe(error)})."
        ) from error


@contextmanager
def plain_passes(device: torch.device) -> Iterator[None]:
    """Eager fp32 whatever the caller has switched on. All generators are put back afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(forked_generators(device))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        # PyTorch's encoder would otherwise bypass its own modules where no gradient is asked for.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
