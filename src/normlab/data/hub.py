"""Data sets of the Hugging Face Hub, or folders in its layout, read by `datasets`."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from normlab.config.data import DataConfig
from normlab.data.files import digest, visible_files
from normlab.data.formats import columns
from normlab.data.source import OFFLINE_CHOICES, Notify, ReadContext, Source
from normlab.errors import DataError
from normlab.reading.network import check_hub, first_line, is_offline

_CHOICES = f"{OFFLINE_CHOICES} With HF_HUB_OFFLINE=1, a copy that `datasets` downloaded earlier is used."


def hub_source(config: DataConfig, notify: Notify) -> Source:
    assert config.id is not None
    folder = Path(os.path.expanduser(config.id))  # noqa: PTH111  (Path.expanduser raises for an unknown user)
    local = folder if os.path.isdir(folder) else None  # noqa: PTH112
    files = [(str(path.relative_to(local)), digest(path)) for path in visible_files(local)] if local else []
    split = config.split or "train"
    if split == config.validation_split:
        raise DataError(f"data.split and data.validation_split are both {split}.")
    name = f"{config.id}/{config.subset}" if config.subset else config.id
    read = partial(_documents, config, local, name, notify)
    return Source(
        name,
        [files or config.id, config.subset, config.revision, split, config.validation_split],
        partial(read, split),
        partial(read, config.validation_split) if config.validation_split else None,
    )


def _documents(
    config: DataConfig, local: Path | None, name: str, notify: Notify, split: str, context: ReadContext
) -> Iterator[str]:
    offline = not local and (is_offline() or os.environ.get("HF_DATASETS_OFFLINE") == "1")
    # Only a whole download can be read from the cache of `datasets`.
    streaming = config.max_tokens is not None and not offline
    if streaming and "[" in split:
        raise DataError(
            f"The split {split} is a slice, which cannot be streamed. Leave out the slice and limit the text "
            "with data.max_tokens, or add data.max_tokens=null to download the whole split first."
        )
    if not local and not offline:
        notify(f"{'Streaming' if streaming else 'Downloading'} {name} ({split}) from the Hugging Face Hub.")
        check_hub(str(config.id), partial(_ask_about, config), _CHOICES)
    try:
        with ExitStack() as stack:
            # `datasets` keys local files on their dates, and would hand back the old rows of a changed one.
            scratch = (
                stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                if local
                else None
            )
            rows = _load(str(local or config.id), config, split, streaming, scratch)
            yield from columns.texts(f"{name} ({split})", "row", enumerate(rows, 1), context)
    except DataError:
        raise
    except Exception as error:  # `datasets` passes on whatever its many readers raise.
        if offline and isinstance(error, ConnectionError):
            raise DataError(
                f"Cannot fetch {name}: the network is switched off by HF_HUB_OFFLINE or HF_DATASETS_OFFLINE, "
                f"and there is no downloaded copy. {OFFLINE_CHOICES}"
            ) from None
        cause = " ".join(str(error.__cause__ or error).split())[:600] or first_line(error)
        hint = " Choose the config with data.subset=NAME." if "config" in cause.lower() else ""
        raise DataError(f"Cannot load {name} ({split}): {cause.rstrip('.')}.{hint}") from None


def _ask_about(config: DataConfig, timeout: float) -> None:
    from huggingface_hub import HfApi

    HfApi().dataset_info(str(config.id), revision=config.revision, timeout=timeout, expand=["sha"])


def _load(path: str, config: DataConfig, split: str, streaming: bool, scratch: str | None) -> Any:
    # Or reading local files would send a request, to count a download.
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets
    from datasets.packaged_modules.cache.cache import Cache

    if not sys.stderr.isatty():
        datasets.disable_progress_bars()
    builder = datasets.load_dataset_builder(path, config.subset, revision=config.revision, cache_dir=scratch)
    if config.revision and isinstance(builder, Cache):
        _check_copy(path, config.revision, Path(builder.cache_dir).name)
    if not streaming:
        builder.download_and_prepare()
    rows = builder.as_streaming_dataset(split) if streaming else builder.as_dataset(split)
    # Other columns may be images or sound, which would be decoded for nothing.
    wanted = columns.wanted(ReadContext(config.column))
    named = [name for name in rows.column_names or [] if columns.fold(name) == wanted]
    return rows.select_columns(named) if named else rows


def _check_copy(hub_id: str, revision: str, commit: str) -> None:
    """Without an answer from the Hub, `datasets` takes its newest copy, whichever revision was asked for."""
    from huggingface_hub import constants

    ref = Path(constants.HF_HUB_CACHE, f"datasets--{hub_id.replace('/', '--')}", "refs", revision)
    if commit != (ref.read_text().strip() if ref.is_file() else revision):
        raise DataError(
            f"Cannot fetch data.revision={revision} of {hub_id} from the Hub, and the newest downloaded copy "
            f"is of commit {commit}. Start once with a network, or use data.revision={commit}."
        )
