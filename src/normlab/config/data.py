"""Where the text comes from and how it becomes tokens."""

import io
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from normlab.config.section import Section

_FILE_KEYS = ("data.path", "data.validation_path", "data.encoding", "data.document")
# Keys that say where the text lies and how it is saved. The run's hash covers the content instead.
LOCATION_KEYS = frozenset({*_FILE_KEYS, "data.column"})
_HUB_KEYS = ("data.id", "data.subset", "data.revision", "data.split", "data.validation_split")
# Keys whose values are the user's own words: the command line takes them as typed.
TEXT_KEYS = LOCATION_KEYS - {"data.document"} | {*_HUB_KEYS, "tokenizer.id"}
_PRESETS = ("wikitext2", "wikitext103", "tinystories")

Words = Annotated[str, Field(min_length=1)]


class DataConfig(Section):
    name: str
    path: Words | None = None
    validation_path: Words | None = None
    encoding: Words | None = None
    column: Words | None = None
    document: Literal["paragraph", "line", "file"] | None = None
    id: Words | None = None
    subset: Words | None = None
    revision: Words | None = None
    split: Words | None = None
    validation_split: Words | None = None
    max_tokens: Annotated[int, Field(ge=1000)] | None = None
    packed: bool = True

    @model_validator(mode="before")
    @classmethod
    def _name_the_source(cls, values: Any) -> Any:
        """`data.path` alone selects local text."""
        if isinstance(values, dict) and values.get("name") == "builtin" and values.get("path") is not None:
            return values | {"name": "local"}
        return values

    @field_validator("encoding")
    @classmethod
    def _know_the_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError("should be a text encoding, such as utf-8, gb18030, big5 or cp1252") from None
        return encoding

    @model_validator(mode="after")
    def _have_a_source(self) -> Self:
        if _reads_the_hub(self.name, self.id):
            if self.id is None:
                raise ValueError(f"data={self.name} needs data.id=OWNER/NAME")
        elif self.name != "builtin" and self.path is None:
            raise ValueError(f"data={self.name} needs data.path=FILE_OR_FOLDER")
        return self


class TokenizerConfig(Section):
    name: Literal["byte", "char", "bpe", "pretrained"]
    vocab_size: Annotated[int, Field(ge=260, le=1 << 20)] | None = None
    id: Words | None = None

    @model_validator(mode="after")
    def _have_its_setting(self) -> Self:
        if self.name == "bpe" and self.vocab_size is None:
            raise ValueError("tokenizer=bpe needs a tokenizer.vocab_size")
        if self.name == "pretrained" and self.id is None:
            raise ValueError("tokenizer=pretrained needs a tokenizer.id")
        return self


def _reads_the_hub(name: str, hub_id: str | None) -> bool:
    """A shipped name says where the text is from. A user's own file says it by giving an id."""
    return name in ("hub", *_PRESETS) or (name not in ("builtin", "local") and hub_id is not None)


def inert_keys(settings: dict[str, Any]) -> dict[str, str]:
    """The data and tokenizer keys that have no effect under these settings, each with the reason."""
    data, tokenizer = settings["data"], settings["tokenizer"]
    inert: dict[str, str] = {}
    if _reads_the_hub(data, settings["data.id"]):
        inert |= dict.fromkeys(_FILE_KEYS, f"data={data} reads from the Hugging Face Hub, not from files")
    else:
        inert |= dict.fromkeys(_HUB_KEYS, "it belongs to data=hub")
    if data == "builtin":
        keys = [*LOCATION_KEYS - {"data.path"}, "data.max_tokens"]
        inert |= dict.fromkeys(keys, "the built-in text is fixed; add data.path=FILE_OR_FOLDER")
    if data in _PRESETS:
        inert |= dict.fromkeys(["data.id", "data.subset"], f"data={data} is one data set; use data=hub")
    if tokenizer != "bpe":
        inert["tokenizer.vocab_size"] = f"it belongs to tokenizer=bpe, not to tokenizer={tokenizer}"
    if tokenizer != "pretrained":
        inert["tokenizer.id"] = f"it belongs to tokenizer=pretrained, not to tokenizer={tokenizer}"
    return inert
