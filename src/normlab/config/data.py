"""Where the text comes from and how it becomes tokens."""

from typing import Any

from normlab.config.section import Section

# Keys whose values are the user's own words: the command line takes them as typed.
TEXT_KEYS = frozenset({"data.path"})
# Keys that say where the text lies. The run's hash covers the content instead.
LOCATION_KEYS = frozenset({"data.path"})


class DataConfig(Section):
    name: str
    path: str | None = None


class TokenizerConfig(Section):
    name: str


def inert_keys(settings: dict[str, Any]) -> dict[str, str]:
    """The data and tokenizer keys that have no effect under these settings, each with the reason."""
    return {}
