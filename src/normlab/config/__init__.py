"""The typed schema of a run. Imports neither torch nor Hydra."""

from normlab.config.method import Method
from normlab.config.schema import EXECUTION_KEYS, GROUPS, METHOD_GROUPS, Config

__all__ = ["EXECUTION_KEYS", "GROUPS", "METHOD_GROUPS", "Config", "Method"]
