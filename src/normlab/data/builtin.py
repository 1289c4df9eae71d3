"""The English that ships with every Python: its language reference, as `help()` shows it."""

import hashlib
import re
from functools import cache

from normlab.data.source import Source
from normlab.errors import DataError


@cache
def builtin_source() -> Source:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise DataError("This Python was installed without pydoc_data. Give data.path=YOUR_TEXT.") from None

    text = "\n\n".join(topics[name] for name in sorted(topics))

    def paragraphs() -> list[str]:
        # Several topics quote the same sections.
        return list({" ".join(part.split()): part for part in re.split(r"\n\s*\n", text)}.values())

    key = hashlib.sha256(text.encode()).hexdigest()
    return Source("the Python language reference", key, lambda context: iter(paragraphs()))
