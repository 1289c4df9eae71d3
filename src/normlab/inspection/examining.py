"""The passes of an inspection, in order. The result is plain data, as `--format json` prints it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from normlab.errors import ConfigError
from normlab.inspection import findings
from normlab.inspection.dropping import drop_costs
from normlab.inspection.gradients import Backward, backward, half_backward
from normlab.inspection.ranges import Peak, Ranges
from normlab.inspection.subject import Passes, Subject, plain_passes
from normlab.inspection.watching import ForwardWatch, stack_name
from normlab.judge.formatting import count
from normlab.probe.evaluation import evenly_spaced
from normlab.probe.notes import describe
from normlab.runs.columns import FP16_LIMIT

HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# Each costs a forward pass.
_MOST_DROPPED = 48


def examine(subject: Subject, passes: Passes, name: str, stage: Callable[[str], None]) -> dict[str, Any]:
    """`stage` is told what is being measured."""
    with plain_passes(subject.device), torch.no_grad():
        examination = _Examination(subject, passes)
        stage("activations")
        examination.activations()
        if examination.found["fp32"]["first_not_finite"] is None:
            stage("gradients")
            examination.gradients(stage)
            stage("layer drop")
            examination.layer_drop()
        else:
            examination.notes.append("Gradients and layer drop were not measured, since fp32 is not finite.")
    found = {"model": name, **examination.found, "layers": list(examination.layers.values())}
    found |= {"findings": findings.of(found), "notes": examination.notes}
    result: dict[str, Any] = {"verdict": findings.verdict(found), **found}
    return result


class _Examination:
    def __init__(self, subject: Subject, passes: Passes) -> None:
        self._subject, self._passes = subject, passes
        self.notes = list(passes.notes)
        self.layers: dict[nn.Module, dict[str, Any]] = {}
        self.found: dict[str, Any] = {
            "class": type(subject.model).__name__,
            "parameters": sum(p.numel() for p in subject.parameters),
            "input": passes.description,
            "objective": passes.objective,
            "loss": None,
            "has_experts": any("expert" in name for name, _ in subject.model.named_parameters()),
            "weights_not_finite": _not_finite(subject.model),
            "fp32": {},
            "fp16": {},
            "bf16": {},
        }

    def activations(self) -> None:
        subject, passes = self._subject, self._passes
        with ExitStack() as hooks:
            ranges, watcher = Ranges(subject, hooks), ForwardWatch(subject, hooks)
            for call in passes.watched:
                try:
                    watcher.run(call)
                except Exception as error:
                    raise ConfigError(f"The model's fp32 forward pass failed. {describe(error)}") from error
        if not watcher.totals:
            raise ConfigError("None of the model's blocks was called. Name the ones that run with blocks=.")
        if idle := [block for block in subject.blocks if block not in watcher.totals]:
            self.notes.append(
                f"Left out: {count(len(idle), 'block')} that never ran, from {subject.names[idle[0]]} on."
            )
        self._has_stream = not watcher.outputs.hide_the_stream()
        if not self._has_stream:
            self.notes.append(
                "The blocks return several tensors of one shape, so it is not certain what the stream is. "
                "Its columns and the layer drop are left out."
            )
        depths: Counter[str] = Counter()
        for block, totals in watcher.totals.items():
            stack = stack_name(name := subject.names[block])
            named = {"name": name, "stack": stack, "layer": depths[stack], "stream_max_abs": None}
            layer: dict[str, Any] = named | totals.columns(self._has_stream)
            self.layers[block] = layer
            depths[stack] += 1
            for key in [key for key in layer if key.endswith("_token_id") and layer[key] is not None]:
                if passes.spell is not None:
                    layer[key.removesuffix("_id")] = passes.spell(layer[key])
        largest = ranges.largest()
        self.found["fp32"] = {
            "largest": self._place(largest),
            "first_not_finite": self._place(ranges.first_not_finite()),
        }
        self.found["fp16"] = {
            "first_past_limit": self._place(ranges.first_past(FP16_LIMIT)),
            "headroom": FP16_LIMIT / largest.value if largest and largest.value else None,
        }

    def gradients(self, stage: Callable[[str], None]) -> None:
        subject, calls = self._subject, self._passes.scored
        exact = Backward(loss=math.nan)
        with self._or_note("Gradients were"):
            exact = backward(subject, calls)
            self.found["loss"] = exact.loss if exact.is_of_loss else None
            self.found["fp32"] |= self._summary(exact) | {"first_not_finite": self._place(exact.not_finite)}
            if not exact.is_of_loss:
                self.found["objective"] = "a fixed random direction in the output, since there is no loss"
        if not exact.of:
            return
        for block, layer in self.layers.items():
            layer["grad_norm"] = exact.norm(block.parameters())
            if self._has_stream:
                layer["stream_grad_norm"] = exact.of_streams.get(block)
        if not 0 < self.found["fp32"]["grad_norm"] < math.inf:
            return
        for precision, dtype in HALVES.items():
            stage(f"gradients in {precision}")
            with self._or_note(f"Gradients in {precision} were"):
                self._compare(precision, exact, half_backward(subject, calls, dtype, exact))

    def layer_drop(self) -> None:
        blocks = list(self.layers) if self._has_stream else []
        tried = [blocks[index] for index in evenly_spaced(len(blocks), _MOST_DROPPED)]
        if len(tried) < len(blocks):
            self.notes.append(f"{len(tried)} evenly spaced layers of the {len(blocks)} were dropped.")
        with self._or_note("The layer drop was"):
            for block, columns in drop_costs(self._subject, self._passes.scored, tried).items():
                self.layers[block] |= columns

    def _compare(self, precision: str, exact: Backward, half: Backward) -> None:
        self.found[precision] |= self._summary(half) | {
            "first_not_finite": self._place(half.not_finite),
            "loss_scale": half.scale,
            "grad_cosine": exact.cosine(half, exact.of),
        }
        for block, layer in self.layers.items():
            layer[f"grad_cosine_{precision}"] = exact.cosine(half, block.parameters())

    def _summary(self, found: Backward) -> dict[str, Any]:
        size = found.norm(found.of) if math.isfinite(found.loss) else math.nan
        broken = (b for b in reversed(self.layers) if not math.isfinite(found.norm(b.parameters())))
        return {
            "loss_is_finite": math.isfinite(found.loss),
            "grad_norm": size,
            # Backward reaches the last layer first.
            "grad_not_finite_from": None
            if math.isfinite(size)
            else next(map(self._subject.names.get, broken), None),
        }

    def _place(self, peak: Peak | None) -> dict[str, Any] | None:
        if peak is None:
            return None
        return {"module": self._subject.names[peak.module], "side": peak.side, "value": peak.value}

    @contextmanager
    def _or_note(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.notes.append(f"{what} not measured: {describe(error).splitlines()[0]}")


def _not_finite(model: nn.Module) -> dict[str, int]:
    """How many such entries each tensor has. A buffer may be a mask or a limit, so there only NaN counts."""
    counts = {name: int((~p.isfinite()).sum()) for name, p in model.named_parameters()}
    counts |= {
        name: int(buffer.isnan().sum()) for name, buffer in model.named_buffers() if not buffer.is_sparse
    }
    return {name: amount for name, amount in counts.items() if amount}
