"""The typed schema of a run, and composing one from YAML and overrides. Importing it loads no Hydra."""

from normlab.config.keys import meaning_of
from normlab.config.method import Method
from normlab.config.schema import GROUPS, METHOD_GROUPS, Config

__all__ = ["GROUPS", "METHOD_GROUPS", "Config", "Method", "meaning_of"]
