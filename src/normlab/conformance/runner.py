"""Run one check, and turn whatever happens into a result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from normlab.config import Config
from normlab.conformance import execution, leaks, wiring
from normlab.conformance.trial import Failed, NotApplicable
from normlab.errors import NormlabError
from normlab.probe.notes import describe

CHECKS: dict[str, Callable[[Config], str | None]] = {
    "stream": wiring.stream,
    "parameters": wiring.parameters,
    "precision": wiring.precision,
    "probes": wiring.probes,
    "padding": leaks.padding,
    "causal": leaks.causal,
    "sequences": leaks.sequences,
    "recompute": execution.recompute,
    "checkpoint": execution.checkpoint,
    "compile": execution.compiled,
}
"""A check that covers less than its docstring says returns what it did cover."""


@dataclass(frozen=True)
class CheckResult:
    status: Literal["passed", "failed", "skipped"]
    message: str


def run_check(name: str, config: Config) -> CheckResult:
    """A method that raises fails the check. A model that cannot be built as configured raises."""
    check = CHECKS[name]
    try:
        with torch.random.fork_rng(devices=[]):
            covered = check(config)
    except Failed as failure:
        return CheckResult("failed", str(failure))
    except NotApplicable as reason:
        return CheckResult("skipped", str(reason))
    except NormlabError:
        raise
    except Exception as error:
        return CheckResult("failed", describe(error))
    return CheckResult("passed", covered or check.__doc__ or "")
