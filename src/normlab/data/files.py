"""The user's own text: a file, a folder, a glob, or a folder that `save_to_disk` wrote."""

import glob
import hashlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from normlab.config.data import DataConfig
from normlab.data import formats, splits
from normlab.data.source import Notify, ReadContext, Source
from normlab.data.splits import WORDS, Splits
from normlab.errors import DataError

_ABOUT_THE_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos")
# Some file systems keep times to two seconds, and two writes within one tick look like one.
_CLOCK_TICK_NS = 2 * 10**9

DIGESTS: dict[tuple[str | int, ...], str] = {}
"""Of the files hashed so far, by their path and state. A sweep hands these to its workers."""


def file_source(config: DataConfig, notify: Notify, by_name: bool = True) -> Source:
    """Without `by_name`, only a saved data set has splits."""
    assert config.path is not None
    found = _find("data.path", config.path, notify, by_name)
    train, validation, unused = found.train, found.validation, found.unused
    if config.validation_path:
        own = _find("data.validation_path", config.validation_path, notify, by_name)
        if not (validation := own.validation or own.train):
            raise DataError(f"data.validation_path={config.validation_path} holds only test files.")
        apart = {path.resolve() for path in validation}
        train, unused = (
            [path for path in paths if path.resolve() not in apart]
            for paths in (train, [*found.validation, *unused, *own.unused])
        )
        if found.train and not train:
            raise DataError(f"data.validation_path={config.validation_path} leaves no file to train on.")
    if not train:
        raise DataError(
            f"data.path={config.path} holds only validation and test files: {_listed(validation + unused)}. "
            "To train on one of them, name it alone."
        )
    if unused or (validation and not config.validation_path):
        held = _listed(validation) if validation else "a part held out from that"
        rest = f", and leaving out {_listed(list(dict.fromkeys(unused)))}" if unused else ""
        notify(f"By the names of splits: training on {_listed(train)}, validating on {held}{rest}.")
    stamps = {path: _stamp(path) for path in train + validation}
    key = [[(formats.suffix(path), digest(path)) for path in paths] for paths in (train, validation)]
    return Source(
        config.path if len(train) == 1 else f"{len(train):,} files of {config.path}",
        key,
        partial(_documents, train, stamps),
        partial(_documents, validation, stamps) if validation else None,
    )


def _listed(paths: list[Path]) -> str:
    names = [str(Path(*path.parts[-2:])) for path in paths[:3]]
    return ", ".join(names) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)


def digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            # A copy that preserves the modification time still moves the change time.
            state = str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            is_settled = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _CLOCK_TICK_NS
            found = DIGESTS.get(state) or hashlib.file_digest(file, "sha256").hexdigest()
            if is_settled:
                DIGESTS[state] = found
            return found
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def visible_files(folder: Path) -> list[Path]:
    """In one order on every system. Linked folders are followed, each once."""
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_cannot_list):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(found, key=lambda path: path.parts)


def _cannot_list(error: OSError) -> None:
    raise DataError(f"Cannot read {error.filename}: {error.strerror}.")


def _stamp(path: Path) -> tuple[int, int]:
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises without permission)
        raise DataError(f"{path} is not a regular file. Save the text to a file first.")
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _documents(paths: list[Path], stamps: dict[Path, tuple[int, int]], context: ReadContext) -> Iterator[str]:
    empty = 0
    for path in paths:
        reader, has_text = formats.reader(path), False
        for document in reader(path, context) if stamps[path][0] else ():
            if document and not document.isspace():
                has_text = True
                yield document
            elif reader is not formats.READERS[".txt"]:
                context.warnings["Records skipped for having no text"] += 1
        if _stamp(path) != stamps[path]:
            raise DataError(f"{path} changed while it was being read. Start again once it is complete.")
        empty += not has_text
    if empty == len(paths):
        others = f", like the {empty - 1:,} other files" if empty > 1 else ""
        raise DataError(f"{paths[0]} is empty: it holds no text{others}.")
    if empty:
        context.warnings["Empty files skipped"] += empty


def _find(key: str, spelled: str, notify: Notify, by_name: bool) -> Splits:
    pattern = os.path.expanduser(spelled)  # noqa: PTH111  (Path.expanduser raises for an unknown user)
    # A name that exists is never a pattern, whatever brackets it holds.
    names = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not names:
        problem = "matches no file" if glob.has_magic(pattern) else "does not exist"
        hint = " To read from the Hugging Face Hub, use data=hub data.id=OWNER/NAME." * (
            spelled.count("/") == 1 and "." not in spelled and not Path(pattern).parent.exists()
        )
        raise DataError(f"{key}={spelled} {problem} (looked from {Path.cwd()}).{hint}")
    files: list[Path] = []
    saved: list[Splits] = []
    for path in sorted(map(Path, names), key=lambda path: path.parts):
        if not os.path.isdir(path):  # noqa: PTH112
            files.append(path)
        elif os.path.isfile(path / "dataset_dict.json"):  # noqa: PTH113
            saved.append(_saved_splits(path, by_name))
        else:
            files += _in_folder(path, notify)
    files = list(dict.fromkeys(files))
    parts = [splits.by_name(files) if by_name and files else Splits(files), *saved]
    return Splits(
        list(dict.fromkeys(path for part in parts for path in part.train)),
        [path for part in parts for path in part.validation],
        [path for part in parts for path in part.unused],
    )


def _in_folder(folder: Path, notify: Notify) -> list[Path]:
    files = visible_files(folder)
    if {folder / "state.json", folder / "dataset_info.json"} <= set(files):
        return _saved(folder)["train"]
    known = [path for path in files if formats.suffix(path) in formats.READERS]
    chosen = [path for path in known if path.name.lower().split(".")[0] not in _ABOUT_THE_DATA] or known
    if not chosen:
        raise DataError(
            f"{folder} holds no file ending in {', '.join(formats.READERS)}. "
            f"To read other files as plain text, name them with a glob, like '{folder / '*'}'."
        )
    if passed := sorted(set(files) - set(chosen)):
        examples = ", ".join(path.name for path in passed[:3]) + ", ..." * (len(passed) > 3)
        notify(f"Left out {len(passed):,} of the files in {folder}: {examples}")
    return chosen


def _saved_splits(folder: Path, by_name: bool) -> Splits:
    shards = _saved(folder)
    names = list(shards)
    if "train" not in names and len(names) != 1:
        raise DataError(f"{folder} has no train split. Name the folder of one of these: {', '.join(names)}.")
    train = "train" if "train" in names else names[0]
    held = [
        name for name in (*WORDS["validation"], *WORDS["eval"] * by_name) if name in names and name != train
    ][:1]
    unused = [folder / name for name in names if name not in (train, *held)]
    return Splits(shards[train], shards[held[0]] if held else [], unused)


def _saved(folder: Path) -> dict[str, list[Path]]:
    """The Arrow files of each split."""
    import datasets

    try:
        files = datasets.load_from_disk(str(folder), keep_in_memory=False).cache_files
    except Exception as error:  # `datasets` passes on whatever its readers raise.
        raise DataError(f"{folder} is damaged ({error}). Write it again with save_to_disk.") from None
    by_split = files if isinstance(files, dict) else {"train": files}
    return {name: [Path(file["filename"]) for file in split] for name, split in by_split.items()}
