"""Find out within seconds whether the Hugging Face Hub answers. Its clients would retry for minutes."""

from collections.abc import Callable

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


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
