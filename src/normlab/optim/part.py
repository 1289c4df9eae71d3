"""One torch.optim optimiser with the groups that it trains. Muon has a second, AdamW, beside it."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Protocol, runtime_checkable

import torch

from normlab.config import Config
from normlab.errors import ConfigError, Refused
from normlab.model.site import instantiate
from normlab.optim.buffers import FlatBuffer, ShardBuffer, State
from normlab.optim.groups import ParameterGroup
from normlab.optim.shards import Shards, sharded_form

# Not the name of a parameter.
_SHARED = ""
_TRAINING_WEIGHTS = "training_weights"


@runtime_checkable
class WithModes(Protocol):
    """It takes gradients at one point and is evaluated at another, as schedule-free optimisers are."""

    def train(self) -> None: ...

    def eval(self) -> None: ...


class Part:
    def __init__(self, own: list[ParameterGroup], config: Config, shards: Shards) -> None:
        method, fallback = config.optimizer, own[0].is_adamw_fallback
        traits = method.about.optimizer
        self.groups, self.is_adam = own, fallback or traits.adam
        self.buffers = [_buffer(group, "flat" if fallback else traits.packing, shards) for group in own]
        self.is_fused = fallback or traits.fused
        self._tensors = [tensor for buffer in self.buffers for tensor in buffer.tensors.values()]
        keys = {} if fallback else traits.group_keys
        params = [keys | {"params": list(buffer.tensors.values())} for buffer in self.buffers]
        settings: dict[str, Any] = {"lr": config.lr}
        if self.is_adam:
            settings |= {"betas": (config.beta1, config.beta2), "eps": config.adam_eps}
        if self.is_fused:
            settings["fused"] = True
        if fallback:
            self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(params, **settings)
        elif shards and (form := sharded_form(config)):
            for given, group in zip(params, own, strict=True):
                given.update(shape=next(iter(group.parameters.values())).shape, matrices=group.role.matrices)
            self.optimizer = form(params, next(iter(shards.values())).ranks, **settings, **method.params)
        else:
            self.optimizer = _build(config, params, settings)
        decay = 0.0 if config.independent_decay else config.weight_decay
        for group, live in zip(own, self.optimizer.param_groups, strict=True):
            live["weight_decay"] = decay * group.role.decays * group.scaling.weight_decay
            if self.is_adam:
                live["eps"] *= group.scaling.eps
        self.modes = self.optimizer if isinstance(self.optimizer, WithModes) else None
        if self.modes:
            self.modes.train()
        # A CUDA graph would freeze a Python number.
        as_tensors = (
            self.is_fused and type(self.optimizer) is torch.optim.AdamW and _is_on_gpu(self._tensors[0])
        )
        self._rates = torch.zeros(len(own), device=self._tensors[0].device) if as_tensors else None
        self._as_built = copy.deepcopy(self._settings())

    def step(self, lr: float) -> None:
        for index, live in enumerate(self.optimizer.param_groups):
            rate = lr * self.groups[index].scaling.lr
            live["lr"] = rate if self._rates is None else self._rates[index].fill_(rate)
        self.optimizer.step()
        self._reattach()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        if not self.modes:
            yield
            return
        weights = [tensor.detach().clone() for tensor in self._tensors]
        self.modes.eval()
        self._reattach()
        try:
            yield
        finally:
            self.modes.train()
            self._reattach()
            # The way there and back rounds, and a run must not depend on how often it is evaluated or saved.
            torch._foreach_copy_([tensor.detach() for tensor in self._tensors], weights)

    def state(self) -> dict[str, State]:
        states: dict[Any, Any] = dict(self.optimizer.state)
        if self.modes:
            states |= {one: states.get(one, {}) | {_TRAINING_WEIGHTS: one.detach()} for one in self._tensors}
        found = {name: own for buffer in self.buffers for name, own in buffer.split_state(states).items()}
        # Some optimisers count their steps or adapt their rate outside the parameters' state.
        moved = [
            {key: value for key, value in now.items() if key not in built or repr(value) != repr(built[key])}
            for now, built in zip(self._settings(), self._as_built, strict=True)
        ]
        loose = {key: value for key, value in states.items() if isinstance(key, str)}
        return found | ({_SHARED: {"groups": moved, "state": loose}} if any(moved) or loose else {})

    def restore(self, saved: Mapping[str, State]) -> None:
        states: dict[Any, Any] = dict(
            enumerate(dict(s) for buffer in self.buffers for s in buffer.join_state(saved))
        )
        for tensor, state in zip(self._tensors, states.values(), strict=True):
            if _TRAINING_WEIGHTS in state:
                tensor.detach().copy_(state.pop(_TRAINING_WEIGHTS))
        built = self.optimizer.state_dict()
        if _SHARED in saved and not self.is_fused:
            states |= saved[_SHARED]["state"]
            for live, moved in zip(built["param_groups"], saved[_SHARED]["groups"], strict=True):
                live.update(moved)
        self.optimizer.load_state_dict(built | {"state": states})

    def _reattach(self) -> None:
        for buffer in self.buffers:
            buffer.reattach()

    def _settings(self) -> list[dict[str, Any]]:
        return [
            {k: v for k, v in live.items() if k not in ("params", "lr")}
            for live in self.optimizer.param_groups
        ]


def _is_on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


def _buffer(group: ParameterGroup, packing: Literal["flat", "stacked"] | None, shards: Shards) -> FlatBuffer:
    if any(p in shards for p in group.parameters.values()):
        return ShardBuffer(
            {name: shards[p].held if p in shards else p for name, p in group.parameters.items()}
        )
    return FlatBuffer(group.parameters, packing, group.role.matrices)


def _build(config: Config, params: list[dict[str, Any]], settings: dict[str, Any]) -> torch.optim.Optimizer:
    method, label = config.optimizer, f"optimizer={config.optimizer.name}"
    given = method.params | method.about.optimizer.group_keys
    if taken := [key for key in (*settings, "weight_decay") if key in given]:
        raise ConfigError(f"{label}: normlab's own settings give {taken[0]}. Remove it from the YAML.")
    try:
        optimizer = instantiate(method, torch.optim.Optimizer, params, **settings)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{label} refuses its settings or parameters: {error}") from error
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise Refused(f"{label} needs a closure to evaluate the loss again, and normlab gives it none.")
    decays = "weight_decay" in optimizer.param_groups[0]
    if config.weight_decay and not config.independent_decay and not decays:
        raise Refused(f"{label} has no weight decay. Add weight_decay=0, or independent_decay=true.")
    return optimizer
