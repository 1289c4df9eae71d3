"""Find out within seconds whether the Hugging Face Hub answers. Its clients would retry for minutes."""

import os
from collections.abc import Callable
from pathlib import Path

from normlab.errors import DataError

_PATIENCE_SECONDS = 8


def is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def check_hub(name: str, request: Callable[[float], object], offline_choices: str) -> None:
    """Make one request about `name`, which takes a timeout, and explain a failure that no retry would mend."""
    from huggingface_hub import constants, errors

    try:
        request(_PATIENCE_SECONDS)
    except errors.HFValidationError:
        raise DataError(
            f"{name} is neither a local path nor a Hub id, which looks like OWNER/NAME."
        ) from None
    except errors.RevisionNotFoundError:
        raise DataError(
            f"{name} has no such revision on the Hugging Face Hub. Check data.revision."
        ) from None
    except errors.HfHubHTTPError as error:
        # Any other answer, such as 429 or 503, shows that the Hub is there, and its client then retries.
        if (status := error.response.status_code) in (401, 403, 404):
            raise DataError(
                f"The Hugging Face Hub does not give out {name} (HTTP {status}). Check the spelling; if it is "
                f"private or gated, log in with `hf auth login`. {offline_choices}"
            ) from None
    except Exception as error:  # The errors of its HTTP client share no base with the others.
        raise DataError(
            f"Cannot fetch {name}: no network connection to the Hugging Face Hub at {constants.ENDPOINT} "
            f"({first_line(error)}). {offline_choices}"
        ) from None


def hub_file(
    setting: str,
    name: str,
    file: str,
    offline_choices: str,
    notify: Callable[[str], None] = lambda line: None,
) -> Path:
    """`name`, the value of `setting`, is such a file, a folder that holds one, or a model of the Hub."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111  (Path.expanduser raises for an unknown user)
    if os.path.exists(path):  # noqa: PTH110
        path = path / file if path.is_dir() else path
        if not path.is_file():
            raise DataError(f"{setting}={name} holds no {file}.")
        return path
    import huggingface_hub as hub

    what = f"the {setting.partition('.')[0]} {name}"
    try:
        return Path(hub.hf_hub_download(name, file, local_files_only=True))
    except hub.errors.HFValidationError:
        raise DataError(f"{setting}={name} is neither a local path nor a Hub id.") from None
    except OSError:
        if is_offline():
            raise DataError(
                f"Cannot fetch {what}: HF_HUB_OFFLINE switches the network off. {offline_choices}"
            ) from None
    notify(f"Downloading {what} from the Hugging Face Hub.")
    url = hub.hf_hub_url(name, file)
    check_hub(
        f"the {file} of {name}", lambda wait: hub.get_hf_file_metadata(url, timeout=wait), offline_choices
    )
    try:
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:  # The errors of its HTTP client share no base with the others.
        raise DataError(f"Cannot fetch {what}: {first_line(error)}. {offline_choices}") from None


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
