"""Take a step again, on the exact path, when the attention logits are too large for the fused kernel.

The kernel computes the softmax again in backward, so its gradient's relative error is about 1e-7 times the
largest logit. From 1e7 on the gradient is noise, and soon NaN, while the model's own is finite. This concerns
PyTorch's kernel alone: the one in kernels/ is exact, and calls no hook.

Reading a step's largest logit makes the host wait for a GPU. So there it is read only when the records are
transferred anyway. Only the first step waits, and those near the limit.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from normlab.config import Config
from normlab.model.attention import AttentionBranch
from normlab.model.buffers import preserved_buffers
from normlab.model.layout import Layout
from normlab.runs.columns import LARGEST_FUSED_LOGIT
from normlab.trainer import machine
from normlab.trainer.world import World

Result = TypeVar("Result")
# How many operations may lie between the kernel and the attention module's output.
_NEAR = 8
# The share of the limit from which every step is checked.
_ALERT = 0.1


class ExactAttention:
    """Build it before compiling."""

    def __init__(self, layout: Layout, config: Config, world: World) -> None:
        model = layout.model
        self._model, self._config, self._world = model, config, world
        self._on = config.attention.params.get("fused") is not False
        self._waits_for_free = _waits_for_free(world.device)
        # What a kernel saves for backward is known only for the CPU's.
        reads_kernel = self._waits_for_free and not (config.compile or config.recompute)
        self.sees_all = not config.is_foreign or bool(layout.attention_exits and reads_kernel)
        """False where the kernel's calls cannot be found, so that no step is checked."""
        self._log_sums: list[Tensor] = []
        self._bounds: list[Tensor] = []
        self._peak = torch.zeros((), device=world.device)
        self.is_alert = True
        """Whether the next step is checked at once, as the first one is."""
        self.record: dict[str, Tensor] = {}
        """The last step's column, if it was taken again."""
        for layer in layout.attention_exits if self._on and self.sees_all else ():
            layer.register_forward_pre_hook(lambda module, inputs: self._keep_log_sums(module, None, inputs))
        attends = [part.attend for part in model.modules() if isinstance(part, AttentionBranch)]
        for attend in attends if self._on else ():
            if reads_kernel:
                attend.register_forward_hook(self._keep_log_sums)
            elif getattr(attend, "fused", True):
                vars(attend)["logit_bound"] = bound = torch.zeros((), device=world.device)
                self._bounds.append(bound)
                attend.register_forward_hook(_bound_logits)

    def checked(self, passes: Callable[[], Result]) -> Result:
        """`passes` must seed its dropout and clear the gradients itself."""
        self._log_sums.clear()
        if self._bounds:
            torch._foreach_zero_(self._bounds)
        result, self.record = passes(), {}
        if not self._on:
            return result
        self._peak = torch.fmax(self._peak, self._largest_logit())
        if not (self.is_alert and self._read_peak() > LARGEST_FUSED_LOGIT):
            return result
        self.record = {"exact_attention": torch.ones(())}
        # Running statistics have seen this batch already.
        with sdpa_kernel(SDPBackend.MATH), preserved_buffers(self._model), machine.eager(self._config):
            return passes()

    def at_transfer(self) -> bool:
        """Returns whether a step since the last transfer passed the limit unchecked."""
        return not self.is_alert and self._read_peak() > LARGEST_FUSED_LOGIT

    def _read_peak(self) -> float:
        peak, self._peak = float(self._world.largest(self._peak)), torch.zeros_like(self._peak)
        self.is_alert = self._waits_for_free or peak > _ALERT * LARGEST_FUSED_LOGIT
        return peak

    def _largest_logit(self) -> Tensor:
        seen = self._bounds or (self._log_sums and torch._foreach_norm(self._log_sums, math.inf))
        return torch.stack(seen).amax() if seen else self._peak

    def _keep_log_sums(self, module: nn.Module, inputs: Any, outputs: tuple[Tensor, ...]) -> None:
        """The kernel saves each query's log-sum-exp for backward, and that is about its largest logit."""
        node = outputs[0].grad_fn
        for _ in range(_NEAR):
            if node is None:
                return
            if (log_sums := getattr(node, "_saved_logsumexp", None)) is not None:
                return self._log_sums.append(log_sums.detach())
            node = node.next_functions[0][0] if node.next_functions else None


def _waits_for_free(device: torch.device) -> bool:
    return device.type == "cpu"


def _bound_logits(module: Any, inputs: tuple[Tensor, ...], outputs: Any) -> None:
    """Where what the kernel saves cannot be read, the lengths of the queries and keys stand in."""
    query, key = (torch.linalg.vector_norm(x.detach().float(), dim=-1).amax() for x in inputs[:2])
    module.logit_bound.copy_(torch.maximum(module.logit_bound, query * key / math.sqrt(inputs[0].shape[-1])))
