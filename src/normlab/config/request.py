"""Tell configurations apart before their text has been read, and so before their runs have names."""

import json

from normlab.config.data import LOCATION_KEYS
from normlab.config.schema import EXECUTION_KEYS, Config

# The other execution keys stand in for the text and the parent, or give the run another folder.
_HOW = EXECUTION_KEYS - LOCATION_KEYS - {"resume", "resume_step", "out"}


def request_of(config: Config, *apart: str) -> str:
    """Equal for two configurations that ask for one run, with the keys in `apart` left aside."""
    settings = {key: value for key, value in config.flat().items() if key not in _HOW and key not in apart}
    return json.dumps(settings, sort_keys=True)
