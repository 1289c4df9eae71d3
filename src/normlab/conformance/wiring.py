"""The method fits the block, the optimiser and the probes, in every precision."""

from collections import Counter
from collections.abc import Iterator

import torch
from torch import Tensor

from normlab.config import Config
from normlab.conformance.trial import (
    LENGTH,
    Failed,
    batch,
    build,
    disturb,
    loss_of,
    observe,
    require_finite,
)
from normlab.model.declared import layout_of
from normlab.model.site import Site
from normlab.model.stream import current, states
from normlab.probe.batch import DeviceBatch
from normlab.probe.evaluation import Evaluation
from normlab.probe.measuring import statistics_of
from normlab.probe.recorder import Recorder
from normlab.probe.sink import Sink

_HALF_ERROR = 0.01


def stream(config: Config) -> None:
    """Each block returns new float32 states of the right shape, also under autocast."""
    model, (tokens, real) = build(config), batch()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        flow = model.embed(tokens, real)
        shape, seen = tuple(current(flow.stream).shape), tuple(model.placement.view(flow.stream).shape)
        if seen != (*tokens.shape, config.width):
            raise Failed(f"The placement's view() gives the shape {seen}, not [B, T, width].")
        for layer, block in enumerate(model.blocks):
            before, copies = states(flow.stream), [state.clone() for state in states(flow.stream)]
            flow = model.through(block, flow)
            state = current(flow.stream)
            if state.shape[-3:] != shape[-3:]:
                raise Failed(f"Layer {layer} turns a stream of {shape} into {tuple(state.shape)}.")
            if state.dtype != torch.float32:
                raise Failed(
                    f"Layer {layer} leaves the stream in {state.dtype}, where small updates round away. "
                    "Cast back, or multiply inside `torch.autocast(stream.device.type, enabled=False)`."
                )
            if not all(a.allclose(b, 0, 0, equal_nan=True) for a, b in zip(before, copies, strict=True)):
                raise Failed(f"Layer {layer} overwrites its input, which the probes still hold. Avoid `+=`.")


def parameters(config: Config) -> None:
    """Every parameter gets a gradient at every step, and is counted in exactly one gradient column."""
    model, (tokens, real) = build(config), batch()
    layout = layout_of(model)
    counts = Counter([*(p for block in layout.blocks for p in block.parameters), *layout.outside])
    for leaf in _leaves(model(tokens, real)):
        if leaf not in counts:
            raise Failed(
                f"A tensor of shape {tuple(leaf.shape)} takes a gradient but is not one of the model's "
                "parameters, so it is never trained, probed or saved. Use nn.ModuleList or nn.ParameterList."
            )
    for steps_done in (0, config.steps // 3, config.steps):
        model.set_progress(steps_done)
        observe(model, tokens, real)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and counts[parameter] != 1:
                raise Failed(f"{name} is counted in {counts[parameter]} gradient columns, not in one.")
            if parameter.requires_grad and parameter.grad is None:
                raise Failed(
                    f"{name} gets no gradient after {steps_done} steps, which stops a run on several ranks. "
                    "Remove it, or multiply its term by zero instead of skipping it."
                )


def probes(config: Config) -> None:
    """The per-layer statistics, the method's own numbers, the logit lens and layer drop can be measured."""
    model, (tokens, real) = build(config, batch_size=16), batch()
    scored = DeviceBatch(tokens, real, real.flatten().nonzero()[:, 0], tokens[real])
    layout, sink = layout_of(model), Sink()
    recorder = Recorder(layout, sink, own=statistics_of(config))
    evaluation = Evaluation(layout, model.config, [scored])
    observe(model, tokens, real)
    recorder.after_update(
        recorder.after_backward({}, True, loss=lambda: loss_of(model(tokens, real), tokens, real))
    )
    recorder.extra_pass(scored, 16)
    if sink.notes.texts:
        raise Failed(" ".join(sink.notes.texts).removesuffix(" Training goes on."))
    evaluation.measure()
    evaluation.drop_layers()


def _leaves(output: Tensor) -> Iterator[Tensor]:
    waiting, seen = [output.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def precision(config: Config) -> None:
    """All values are finite in fp32, bf16 and fp16, and the norm is accurate on large, small and zero input."""
    for name, dtype in (("fp32", None), ("bf16", torch.bfloat16), ("fp16", torch.float16)):
        require_finite(
            observe(build(config), *batch(), dtype), f"In {name}, there is NaN or infinity in {{}}."
        )

    noise = torch.randn(4, LENGTH, config.width, generator=torch.Generator().manual_seed(0))
    for description, x in {
        "fp16 input of size 300": (300 * noise).half(),
        "bf16 input of size 0.05": (0.05 * noise).bfloat16(),
        "fp16 zeros": torch.zeros_like(noise).half(),
    }.items():
        norm = Site(config, layer=0).norm()
        disturb(norm)
        norm.set_progress(config.steps // 3, config.steps)
        wide = x.float().requires_grad_()
        expected = norm(wide)
        with torch.autocast("cpu", x.dtype):
            actual = norm(x)
        if not (actual.float() - expected).norm() <= _HALF_ERROR * expected.norm():
            raise Failed(
                f"On {description}, the norm is not finite, or more than {_HALF_ERROR:.0%} from its float32 "
                "result. Take the statistics from x.float(), with an eps that does not depend on the dtype."
            )
        if not torch.autograd.grad((expected * noise).sum(), wide)[0].isfinite().all():
            raise Failed(f"On {description}, the norm's gradient is not finite. Put eps inside the root.")
