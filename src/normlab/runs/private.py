"""A run as others may see it: without the names of the user's folders, and without the text of errors.

Pages, figures, tables and loggers are made from this view. Only the run folder's own record holds the rest.
"""

import copy
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from normlab.config.overrides import spell
from normlab.runs.reader import Run

_PATH_KEY = re.compile(r"resume|out|(.*[._])?(path|dir|folder|file)s?")
_NAME_KEY = re.compile(r"name|wandb\..*")
_HUB_KEYS = ("data.id", "tokenizer.id")
# Such as Salesforce/wikitext, eval/loss or "w/o norm".
_TWO_WORDS = re.compile(r"\w[\w. -]*/[\w. -]+")
_FILE = re.compile(r".*\.[a-z]{2,8}", re.IGNORECASE | re.DOTALL)
_HIDDEN = re.compile(r"folder-[0-9a-f]{6}(/[^/]*)?")
_WORD_OR_QUOTE = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_SEE_THE_FOLDER = " (the run folder has the message)"


def shareable(run: Run) -> Run:
    """A copy that reads the same history, and whose `path` is only for show."""
    if _HIDDEN.fullmatch(run.path.as_posix()):
        return run
    _ = run.tables
    shared = without_paths(run)
    shared.path = Path(_hide(str(run.path.absolute()), is_named=not run.is_log or run.path.is_file()))
    return shared


def without_paths(run: Run) -> Run:
    """The same for a logger, which needs the real `path` to write its files."""
    shared, summary = copy.copy(run), run.summary.copy()
    # A command that is made from this view would create the placeholder as a folder.
    shared.config = shareable_settings({key: value for key, value in run.config.items() if key != "out"})
    if isinstance(overrides := summary.get("overrides"), list):
        kept = (one for one in map(str, overrides) if not one.startswith("out="))
        summary["overrides"] = list(map(shareable_override, kept))
    if summary.get("error"):
        summary["error"] = _kind_of(str(summary["error"]))
    if isinstance(notes := summary.get("notes"), list):
        summary["notes"] = [_up_to_a_path(str(note)) for note in notes]
    summary.pop("data", None)
    summary.pop("data_path", None)
    shared.summary = summary
    return shared


def shareable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _value(str(key), value) for key, value in settings.items()}


def shareable_override(override: str) -> str:
    key, _, typed = override.partition("=")
    value = typed.strip("'\"")
    return override if typed == "null" or (hidden := _value(key, value)) == value else spell(key, hidden)


def _value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_value(key, item) for item in value]
    if isinstance(value, dict):
        return shareable_settings(value)
    if not isinstance(value, str) or not value or _HIDDEN.fullmatch(value):
        return value
    if _NAME_KEY.fullmatch(key):
        is_path = bool(PureWindowsPath(value).root)
    else:
        is_local = (key in _HUB_KEYS or "/" in value) and os.path.exists(value)  # noqa: PTH110  (never raises)
        is_path = bool(_PATH_KEY.fullmatch(key)) or is_local or _looks_like_a_path(value)
    return _hide(value, is_named=key == "resume" or _is_file(value)) if is_path else value


def _looks_like_a_path(text: str) -> bool:
    has_separator = re.search(r"/\S|\S/|[\w.:]\\\w", text)
    return bool(has_separator and (not _TWO_WORDS.fullmatch(text) or _FILE.fullmatch(text)))


def _is_file(path: str) -> bool:
    return bool(_FILE.fullmatch(path)) and not os.path.isdir(path)  # noqa: PTH112


def _hide(path: str, is_named: bool) -> str:
    """A file or a run keeps its own name. The folders become a hash, so that different ones stay apart."""
    # The Windows flavour splits at both kinds of slash, and a record may come from any system.
    parts = PureWindowsPath(path).parts
    folders, name = (parts[:-1], parts[-1:]) if is_named else (parts, ())
    hidden = [f"folder-{hashlib.sha256(ascii(folders).encode()).hexdigest()[:6]}"] if folders else []
    return "/".join([*hidden, *name]) or path


def _kind_of(error: str) -> str:
    """A message may quote a path or the user's text."""
    if error.startswith("The process "):
        return error
    kind = re.match(r"(?:\w+\.)*([A-Z]\w*)(?::|$)", error)
    return (kind[1] if kind else "An error") + _SEE_THE_FOLDER


def _up_to_a_path(note: str) -> str:
    """Nothing tells where a path with spaces ends, so the rest goes too."""
    for word in _WORD_OR_QUOTE.finditer(note):
        if _looks_like_a_path(word[0].strip("'\"().,:;")):
            return note[: word.start()] + "..."
    return note
