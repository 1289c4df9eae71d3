"""The user's own text: a file, a folder, a glob, or a folder that `save_to_disk` wrote."""

import glob
import hashlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from normlab.config.data import DataConfig
from normlab.data import formats, shards, splits
from normlab.data.source import Notify, ReadContext, Source
from normlab.data.splits import WORDS, Splits
from normlab.errors import DataError

_ABOUT_THE_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos")
# Some file systems keep times to two seconds, and two writes within one tick look like one.
_CLOCK_TICK_NS = 2 * 10**9
LARGE_BYTES = 1 << 24
"""A file of tokens above this size is not read again while its state stays the same."""

DIGESTS: dict[tuple[str | int, ...], str] = {}
"""Of the files hashed so far, by their path and state. A sweep hands these to its workers."""


def find_files(config: DataConfig, notify: Notify, by_name: bool = True) -> Splits:
    """Without `by_name`, only a saved data set has splits."""
    assert config.path is not None
    find = partial(_find, notify=notify, by_name=by_name, wants_ids=config.vocab_size is not None)
    found = find("data.path", config.path)
    train, validation, unused = found.train, found.validation, found.unused
    if config.validation_path:
        own = find("data.validation_path", config.validation_path)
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
    for path in train + validation:
        if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises without permission)
            raise DataError(f"{path} is not a regular file. Save the text to a file first.")
    return Splits(train, validation)


def name_of(config: DataConfig, found: Splits) -> str:
    return f"{len(found.train):,} files of " * (len(found.train) > 1) + str(config.path)


def is_shard(path: Path) -> bool:
    return path.suffix.lower() in shards.SUFFIXES


def file_source(config: DataConfig, found: Splits) -> Source:
    train, validation = found.train, found.validation
    for path in filter(is_shard, train + validation):
        raise DataError(f"{path} is a shard of token ids, and {train[0]} is text. Name one kind with a glob.")
    stamps = {path: _stamp(path) for path in train + validation}
    key = [[(formats.suffix(path), digest(path)) for path in paths] for paths in (train, validation)]
    return Source(
        name_of(config, found),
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
            state: tuple[str | int, ...] = str(path), *state_of(status)
            is_settled = _age_ns(status) > _CLOCK_TICK_NS
            found = DIGESTS.get(state) or hashlib.file_digest(file, "sha256").hexdigest()
            if is_settled:
                DIGESTS[state] = found
            return found
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def version(path: Path) -> object:
    """Changes with the file's content, but does not read a large one."""
    status = path.stat()
    if status.st_size <= LARGE_BYTES:
        return digest(path)
    if abs(_age_ns(status)) < _CLOCK_TICK_NS:
        time.sleep(_CLOCK_TICK_NS / 1e9)
    return str(path.resolve()), *state_of(status)


def state_of(status: os.stat_result) -> list[int]:
    # A copy that preserves the modification time still moves the change time.
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _age_ns(status: os.stat_result) -> int:
    return time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)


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
    try:
        status = path.stat()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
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


def _find(key: str, spelled: str, notify: Notify, by_name: bool, wants_ids: bool) -> Splits:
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
            files += _in_folder(path, notify, wants_ids)
    files = list(dict.fromkeys(files))
    parts = [splits.by_name(files) if by_name and files else Splits(files), *saved]
    return Splits(
        list(dict.fromkeys(path for part in parts for path in part.train)),
        [path for part in parts for path in part.validation],
        [path for part in parts for path in part.unused],
    )


def _in_folder(folder: Path, notify: Notify, wants_ids: bool) -> list[Path]:
    files = visible_files(folder)
    if {folder / "state.json", folder / "dataset_info.json"} <= set(files):
        return _saved(folder)["train"]
    known = [path for path in files if formats.suffix(path) in formats.READERS]
    chosen = [path for path in known if path.name.lower().split(".")[0] not in _ABOUT_THE_DATA]
    # nanoGPT leaves the text beside its shards.
    ids = list(filter(is_shard, files))
    chosen = (ids or chosen or known) if wants_ids else (chosen or ids or known)
    if not chosen:
        raise DataError(
            f"{folder} holds no file ending in {', '.join([*formats.READERS, *shards.SUFFIXES])}. "
            f"To read other files as plain text, name them with a glob, like '{folder / '*'}'."
        )
    if passed := sorted(set(files) - set(chosen)):
        examples = ", ".join(path.name for path in passed[:3]) + ", ..." * (len(passed) > 3)
        notify(f"Left out {len(passed):,} of the files in {folder}: {examples}")
    return chosen


def _saved_splits(folder: Path, by_name: bool) -> Splits:
    files = _saved(folder)
    names = list(files)
    if "train" not in names and len(names) != 1:
        raise DataError(f"{folder} has no train split. Name the folder of one of these: {', '.join(names)}.")
    train = "train" if "train" in names else names[0]
    held = [
        name for name in (*WORDS["validation"], *WORDS["eval"] * by_name) if name in names and name != train
    ][:1]
    unused = [folder / name for name in names if name not in (train, *held)]
    return Splits(files[train], files[held[0]] if held else [], unused)


def _saved(folder: Path) -> dict[str, list[Path]]:
    """The Arrow files of each split."""
    import datasets

    try:
        files = datasets.load_from_disk(str(folder), keep_in_memory=False).cache_files
    except Exception as error:  # `datasets` passes on whatever its readers raise.
        raise DataError(f"{folder} is damaged ({error}). Write it again with save_to_disk.") from None
    by_split = files if isinstance(files, dict) else {"train": files}
    return {name: [Path(file["filename"]) for file in split] for name, split in by_split.items()}
