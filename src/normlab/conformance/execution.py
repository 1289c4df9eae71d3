"""How a run executes does not change its result."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from normlab.config import Config
from normlab.conformance.trial import (
    VOCAB,
    Failed,
    Tensors,
    batch,
    build,
    logits_of,
    observe,
    require_same,
    state_of,
)
from normlab.model.encoder import Encoder

# Enough for each kind of block to appear in the first, and the second is past PyTorch's limit of 8 graphs.
_DEPTHS = (8, 12)


def _through_the_run(model: Encoder) -> Tensors:
    """Passes at the start, in the middle and at the end of a method's own schedule."""
    seen: Tensors = {}
    for seed, steps_done in enumerate((0, model.config.steps // 3, model.config.steps)):
        model.set_progress(steps_done)
        seen |= {f"{name} (pass {seed + 1})": value for name, value in observe(model, *batch(seed)).items()}
    return seen


def recompute(config: Config) -> None:
    """recompute=true gives the same gradients and buffers."""
    require_same(
        _through_the_run(build(config, recompute=True)),
        _through_the_run(build(config)),
        "Recomputation changes {}. A block's forward runs twice, so whatever it changes must be a buffer "
        "that its own output does not depend on.",
    )


def checkpoint(config: Config) -> None:
    """Saving and loading keeps all state, and evaluation changes none of it."""
    model, (tokens, real) = build(config), batch()
    _through_the_run(model)
    model.zero_grad()
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    restored = Encoder(model.config, VOCAB)
    restored.load_state_dict(torch.load(file, weights_only=True))

    before = state_of(model)
    with torch.no_grad():
        logits = [{"the logits": logits_of(each.eval(), tokens, real)} for each in (restored, model)]
    require_same(state_of(model), before, "Evaluation changes {}. Update it only if self.training.")
    complaint = "Saving and loading changes {}. Keep what changes during a run in self.register_buffer(...)."
    require_same(logits[0], logits[1], complaint)
    require_same(observe(restored.train(), tokens, real), observe(model.train(), tokens, real), complaint)


def compiled(config: Config) -> str | None:
    """compile=true gives the same gradients, and needs no more graphs for more layers or steps."""
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    grows = (
        "Each kind of block needs a graph of its own. If a Python number differs between layers or steps, keep "
        "it in a buffer. If the shapes of their parameters differ, the method cannot use compile=true."
    )
    try:
        shallow, deep = (_count_graphs(build(config, depth=depth)) for depth in _DEPTHS)
        if shallow[-1] > shallow[0]:
            raise Failed(f"The blocks are compiled again during the run. {grows}")
        if deep[-1] > shallow[-1]:
            raise Failed(
                f"{_DEPTHS[0]} blocks need {shallow[-1]} graphs, {_DEPTHS[1]} need {deep[-1]}. {grows}"
            )
        actual = _through_the_run(_compile(build(config), "aot_eager"))
    except FailOnRecompileLimitHit:
        raise Failed(f"The blocks need more graphs than PyTorch allows. {grows}") from None
    except TorchDynamoException as error:
        raise Failed(
            f"A block does not compile as one graph: {str(error).strip().splitlines()[0]}"
        ) from error
    finally:
        torch.compiler.reset()
    require_same(actual, _through_the_run(build(config)), "Compiling changes {}.")
    if build(config).stream_grows():
        return (
            "compile=true gives the same gradients. It compiles only the two branches of each block: the stream "
            "grows from block to block, so the connections would need a graph for every layer."
        )
    return None


def _compile(model: Encoder, backend: str | Callable[..., Any]) -> Encoder:
    torch.compiler.reset()
    for part in model.parts_to_compile():
        part.compile(fullgraph=True, dynamic=False, backend=backend)
    return model


def _count_graphs(model: Encoder) -> list[int]:
    """The number of graphs after the first step, and after the last."""
    graphs, counts = [], []

    def keep(graph: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> Callable[..., Any]:
        graphs.append(graph)
        return graph.forward

    _compile(model, keep)
    for steps_done in (0, model.config.steps // 3, model.config.steps):
        model.set_progress(steps_done)
        model(*batch())
        counts.append(len(graphs))
    return counts
