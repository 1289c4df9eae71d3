"""Run one check, and turn whatever happens into a result."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from normlab.config import Config
from normlab.conformance import execution, leaks, wiring
from normlab.conformance.trial import Failed, NotApplicable
from normlab.errors import NormlabError

CHECKS: dict[str, Callable[[Config], None]] = {
    "stream": wiring.stream,
    "parameters": wiring.parameters,
    "precision": wiring.precision,
    "padding": leaks.padding,
    "causal": leaks.causal,
    "sequences": leaks.sequences,
    "recompute": execution.recompute,
    "checkpoint": execution.checkpoint,
    "compile": execution.compiled,
}
_NOT_THE_METHOD = (Path(torch.__file__).parent, Path(__file__).parent)


@dataclass(frozen=True)
class Result:
    status: Literal["passed", "failed", "skipped"]
    message: str


def run_check(name: str, config: Config) -> Result:
    """A method that raises fails the check. A model that cannot be built as configured raises."""
    check = CHECKS[name]
    try:
        with torch.random.fork_rng(devices=[]):
            check(config)
    except Failed as failure:
        return Result("failed", str(failure))
    except NotApplicable as reason:
        return Result("skipped", str(reason))
    except NormlabError:
        raise
    except Exception as error:
        return Result("failed", f"{type(error).__name__}{_place(error)}: {error}")
    return Result("passed", check.__doc__ or "")


def _place(error: Exception) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _NOT_THE_METHOD):
            return f" at {frame.filename}:{frame.lineno}"
    return ""
