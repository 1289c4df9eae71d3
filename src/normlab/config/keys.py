"""Questions about settings under their command-line keys, answered from the schema's fields."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from normlab.config.meaning import Meaning, Settings
from normlab.config.method import Method
from normlab.config.schema import Config
from normlab.config.section import Section


def _fields(section: type[Section], prefix: str, outer: Meaning) -> Iterator[tuple[str, FieldInfo, Meaning]]:
    plain = vars(Meaning())
    for name, field in section.model_fields.items():
        stated = [vars(item) for item in field.metadata if isinstance(item, Meaning)]
        meaning = replace(outer, **{k: v for one in stated for k, v in one.items() if v != plain[k]})
        yield prefix + name, field, meaning
        kind = field.annotation
        if isinstance(kind, type) and issubclass(kind, Section) and kind is not Method:
            yield from _fields(kind, f"{name}.", meaning)


FIELDS = {key: (field, meaning) for key, field, meaning in _fields(Config, "", Meaning())}
NEUTRAL = {key: meaning.neutral for key, (_, meaning) in FIELDS.items() if meaning.neutral is not None} | {
    f"{key}.{name}": value
    for key, (_, meaning) in FIELDS.items()
    for name, value in meaning.neutral_parameters.items()
}
# Whoever made a run's folder cannot give this consent for its reader.
_CONSENT = Meaning(decides="nothing", inherited=False, also_in=("scan",))


@lru_cache(maxsize=4096)
def meaning_of(key: str) -> Meaning:
    if key == "model.trust_remote_code":
        return _CONSENT
    known = FIELDS.get(key) or FIELDS.get(key.partition(".")[0])
    return known[1] if known else Meaning()


def is_choice(key: str) -> bool:
    """Whether its words come from a list in the schema, so that their letter case does not matter."""
    kind = FIELDS[key][0].annotation if key in FIELDS else None
    return any(get_origin(member) is Literal for member in (kind, *get_args(kind)))


def recorded_by(settings: Settings) -> dict[str, Any]:
    """The settings that decide a run's record."""
    deciding = ("record", "stop") if settings.get("stop_dead") else ("record",)
    return {str(key): value for key, value in settings.items() if meaning_of(str(key)).decides in deciding}


def deciding_settings(settings: Settings) -> dict[str, Any]:
    """The same without later settings at their neutral values, so that it is equal in every release."""
    return {k: value for k, value in recorded_by(settings).items() if k not in NEUTRAL or NEUTRAL[k] != value}


def request_of(config: Config, *apart: str) -> str:
    """Equal for two configurations that ask for one run, with the keys in `apart` left aside.

    It tells them apart before their text has been read, and so before their runs have names.
    """
    settings = {key: value for key, value in config.flat().items() if key not in apart}
    places = {key: value for key, value in settings.items() if meaning_of(key).decides == "folder"}
    return json.dumps(deciding_settings(settings) | places, sort_keys=True)
