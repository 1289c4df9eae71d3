"""What every method must satisfy. The test suite and `normlab check` run the same functions."""

from normlab.conformance.runner import CHECKS, CheckResult, run_check

__all__ = ["CHECKS", "CheckResult", "run_check"]
