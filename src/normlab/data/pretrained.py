"""Find and read someone else's tokenizer."""

import os
from pathlib import Path
from typing import Any

from normlab.data.source import Notify
from normlab.errors import DataError
from normlab.reading.network import check_hub, first_line, is_offline

_FILE = "tokenizer.json"
_CHOICES = f"Without a network, use tokenizer=byte, char or bpe, or give tokenizer.id the path of a {_FILE}."


def find_tokenizer(name: str, notify: Notify) -> Path:
    """`name` is a tokenizer.json, a folder that holds one, or a model of the Hugging Face Hub."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111  (Path.expanduser raises for an unknown user)
    if os.path.exists(path):  # noqa: PTH110
        path = path / _FILE if path.is_dir() else path
        if not path.is_file():
            raise DataError(f"tokenizer.id={name} holds no {_FILE}.")
        return path
    import huggingface_hub as hub

    try:
        return Path(hub.hf_hub_download(name, _FILE, local_files_only=True))
    except hub.errors.HFValidationError:
        raise DataError(f"tokenizer.id={name} is neither a local path nor a Hub id.") from None
    except OSError:
        if is_offline():
            raise DataError(
                f"Cannot fetch the tokenizer {name}: HF_HUB_OFFLINE switches the network off. {_CHOICES}"
            ) from None
    notify(f"Downloading the tokenizer {name} from the Hugging Face Hub.")
    url = hub.hf_hub_url(name, _FILE)
    check_hub(f"the {_FILE} of {name}", lambda wait: hub.get_hf_file_metadata(url, timeout=wait), _CHOICES)
    try:
        return Path(hub.hf_hub_download(name, _FILE))
    except Exception as error:  # The errors of its HTTP client share no base with the others.
        raise DataError(f"Cannot fetch the tokenizer {name}: {first_line(error)}. {_CHOICES}") from None


def read_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise DataError(f"{path} is not a {_FILE} of the tokenizers library: {first_line(error)}.") from None
