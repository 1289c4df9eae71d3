"""Diagnose a checkpoint, or any module, without training."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from normlab.api.models import load_model
from normlab.api.results import Displayed
from normlab.errors import ConfigError
from normlab.inspection import hugging_face
from normlab.inspection.examining import examine
from normlab.inspection.own_runs import passes_of_run
from normlab.inspection.replay import SavedStep
from normlab.inspection.subject import (
    LossOfOutput,
    PassArguments,
    Passes,
    Subject,
    plain_passes,
    private_copy,
)
from normlab.inspection.texts import ROW_TOKENS, Excerpt
from normlab.model.foreign.blocks import BlockChoice
from normlab.report import inspection as report
from normlab.report.tables import TextTable
from normlab.runs import Run
from normlab.runs.folder import SUMMARY

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
_TOKENS_OF_A_FILE, _FEWEST_TOKENS = 2048, 8


class Inspection(Displayed):
    def __init__(self, found: dict[str, Any]) -> None:
        self._found = found
        self.verdict: str = found["verdict"]
        self.findings: list[dict[str, Any]] = found["findings"]
        self.layers: list[dict[str, Any]] = found["layers"]
        self.notes: list[str] = found["notes"]

    def parts(self) -> list[TextTable | str]:
        return [*report.tables(self._found), *report.sentences(self._found), self.verdict]

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints. A number that is not finite is None."""
        return dict(_finite(self._found))

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.layers)

    def save_page(self, path: PathLike) -> Path:
        return report.write_page(self._found, Path(path).expanduser())


def inspect(
    model: nn.Module | Run | PathLike,
    batch: Any = None,
    *,
    loss: LossOfOutput | None = None,
    blocks: BlockChoice = None,
    text: PathLike | None = None,
    tokens: int | None = None,
    step: int | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Inspection:
    """Measure each layer, and say whether the model survives fp16 and bf16. The model is left as it was.

    `model` is a module, a Hub id, a folder or a run. `batch` is a tensor, a tuple or a dict of its arguments.
    Either may be the file that `Probe(stop=True)` saved. `loss` takes the model's output.
    """
    model = model.path if isinstance(model, Run) else model
    # os.path never raises, whatever the name.
    name = os.path.expanduser(model) if isinstance(model, str | os.PathLike) else ""  # noqa: PTH111
    is_run = bool(name) and os.path.exists(Path(name, SUMMARY))  # noqa: PTH110
    is_file = os.path.isfile(name)  # noqa: PTH113
    batch = name if is_file and batch is None else batch
    _check_arguments(model, batch, loss, text, tokens)
    if step is not None and not is_run:
        raise ConfigError(
            "A step chooses among the checkpoints of a run of normlab, and this model is not one."
        )
    place = None if device is None else _device(device)
    tokens = tokens or (ROW_TOKENS if text is None else _TOKENS_OF_A_FILE)
    excerpt = None if text is None else Excerpt.of_file(Path(text).expanduser(), tokens)

    on_stage("loading")
    with torch.inference_mode(False), plain_passes(torch.device("cpu")):
        saved = SavedStep(Path(batch).expanduser()) if isinstance(batch, str | os.PathLike) else None
        notes: list[str] = []
        if not name:
            module, blocks = private_copy(model, blocks)
        elif is_run:
            module = load_model(name, step, trust_remote_code=trust_remote_code)
        elif saved is not None and is_file:
            module = saved.model()
        else:
            module, notes = hugging_face.load(name, trust_remote_code)
        hugging_face.prepare(module if place is None else module.to(place))

        if saved is not None:
            passes = saved.passes(module, loss)
        elif batch is not None:
            passes = _on_batch(module, PassArguments.of(batch, loss))
        elif is_run:
            passes = passes_of_run(Run(name), excerpt, tokens, trust_remote_code)
        else:
            excerpt = excerpt or Excerpt.built_in(tokens)
            passes = hugging_face.passes_on_text(module, name, trust_remote_code, excerpt, tokens)
        objective = passes.objective if loss is None else "the given loss"
        passes = replace(passes, objective=objective, notes=[*notes, *passes.notes])
        subject = Subject(module, blocks, passes.training)
        return Inspection(examine(subject, passes, name or type(module).__name__, on_stage))


def _check_arguments(model: Any, batch: Any, loss: Any, text: Any, tokens: int | None) -> None:
    if batch is None and isinstance(model, nn.Module):
        raise ConfigError("Give a batch too: a tensor, or a tuple or a dict of the model's arguments.")
    if batch is not None and (text, tokens) != (None, None):
        raise ConfigError(
            "A text and a number of tokens have no effect beside a batch, which is inspected whole."
        )
    if batch is None and loss is not None:
        raise ConfigError("loss= needs a batch of your own.")
    if tokens is not None and tokens < _FEWEST_TOKENS:
        raise ConfigError(f"{tokens} tokens are too few. Give at least {_FEWEST_TOKENS}.")


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ConfigError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from None


def _on_batch(model: nn.Module, call: PassArguments) -> Passes:
    if causal := hugging_face.with_next_token_loss(model, call):
        return Passes("the given batch", [call], [causal], hugging_face.NEXT_TOKEN)
    return Passes("the given batch", [call], [call])


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
