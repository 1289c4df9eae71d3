"""The two texts that ship with every Python: its language reference, and the source of its standard library."""

import hashlib
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path

from normlab.data.source import Source
from normlab.errors import DataError

# Generated tables, and tests, which only some builds install.
_LEFT_OUT = {"encodings", "pydoc_data", "test", "tests", "idle_test"}


@cache
def builtin_source() -> Source:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise DataError("This Python was installed without pydoc_data. Give data.path=YOUR_TEXT.") from None
    return _source("the Python language reference", [topics[name] for name in sorted(topics)])


@cache
def stdlib_source() -> Source:
    root = Path(sysconfig.get_path("stdlib"))
    # By name, as the folder may also hold site-packages.
    packages = [root / name for name in sys.stdlib_module_names]
    paths = [path for one in packages for path in (one.with_suffix(".py"), *one.rglob("*.py"))]
    kept = [path for path in paths if path.is_file() and _LEFT_OUT.isdisjoint(path.relative_to(root).parts)]
    return _source("the source of Python's standard library", [p.read_text("utf-8") for p in sorted(kept)])


def _source(name: str, parts: list[str]) -> Source:
    text = "\n\n".join(parts)

    def paragraphs() -> list[str]:
        # Several parts quote the same sections.
        return list({" ".join(part.split()): part for part in re.split(r"\n\s*\n", text)}.values())

    return Source(name, hashlib.sha256(text.encode()).hexdigest(), lambda context: iter(paragraphs()))
