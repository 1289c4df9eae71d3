"""Where the text comes from and how it becomes tokens."""

import io
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from normlab.config.meaning import Meaning, Settings
from normlab.config.section import Section

_BUILT_IN = ("builtin", "stdlib")
_PRESETS = ("wikitext2", "wikitext103", "tinystories", "fineweb_edu")

Words = Annotated[str, Field(min_length=1)]


def _reads_the_hub(name: str, hub_id: str | None) -> bool:
    """A shipped name says where the text is from. A user's own file says it by giving an id."""
    return name in ("hub", *_PRESETS) or (name not in (*_BUILT_IN, "local") and hub_id is not None)


def _built_in(s: Settings) -> str | bool:
    return s["data"] in _BUILT_IN and "the built-in text is fixed; add data.path=FILE_OR_FOLDER"


def _from_the_hub(s: Settings) -> str | bool:
    reason = f"data={s['data']} reads from the Hugging Face Hub, not from files"
    return _reads_the_hub(s["data"], s["data.id"]) and reason


def _no_files(s: Settings) -> str | bool:
    return _built_in(s) or _from_the_hub(s)


def _no_hub(s: Settings) -> str | bool:
    return not _from_the_hub(s) and "it belongs to data=hub"


def _no_choice(s: Settings) -> str | bool:
    return (
        f"data={s['data']} names a fixed data set; to choose another, use data=hub"
        if s["data"] in _PRESETS
        else _no_hub(s)
    )


def _only_for(name: str) -> Meaning:
    reason = f"it belongs to tokenizer={name}, not to tokenizer="
    return Meaning(void=lambda s: s["tokenizer"] != name and reason + s["tokenizer"])


class DataConfig(Section):
    """Where the text lies and how it is saved stay out of a run's hash, which covers the tokens instead."""

    name: str
    path: Annotated[Words | None, Meaning("folder", text=True, void=_from_the_hub)] = None
    validation_path: Annotated[Words | None, Meaning("folder", text=True, void=_no_files)] = None
    encoding: Annotated[Words | None, Meaning("folder", text=True, void=_no_files)] = None
    column: Annotated[Words | None, Meaning("folder", text=True, void=_built_in)] = None
    document: Annotated[Literal["paragraph", "line", "file"] | None, Meaning("folder", void=_no_files)] = None
    id: Annotated[Words | None, Meaning(text=True, void=_no_choice)] = None
    subset: Annotated[Words | None, Meaning(text=True, void=_no_choice)] = None
    revision: Annotated[Words | None, Meaning(text=True, void=_no_hub)] = None
    split: Annotated[Words | None, Meaning(text=True, void=_no_hub)] = None
    validation_split: Annotated[Words | None, Meaning(text=True, void=_no_hub)] = None
    max_tokens: Annotated[Annotated[int, Field(ge=1000)] | None, Meaning(void=_built_in)] = None
    packed: bool = True
    vocab_size: Annotated[
        Annotated[int, Field(ge=2, le=1 << 24)] | None, Meaning("folder", void=_no_files)
    ] = None
    dtype: Annotated[
        Literal["uint8", "uint16", "uint32", "int32", "int64"] | None, Meaning("folder", void=_no_files)
    ] = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_source(cls, values: Any) -> Any:
        """`data.path` alone selects local text."""
        if isinstance(values, dict) and values.get("name") in _BUILT_IN and values.get("path") is not None:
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
        elif self.name not in _BUILT_IN and self.path is None:
            raise ValueError(f"data={self.name} needs data.path=FILE_OR_FOLDER")
        return self


class TokenizerConfig(Section):
    name: Literal["byte", "char", "bpe", "pretrained"]
    vocab_size: Annotated[Annotated[int, Field(ge=260, le=1 << 20)] | None, _only_for("bpe")] = None
    id: Annotated[Words | None, Meaning(text=True), _only_for("pretrained")] = None

    @model_validator(mode="after")
    def _have_its_setting(self) -> Self:
        if self.name == "bpe" and self.vocab_size is None:
            raise ValueError("tokenizer=bpe needs a tokenizer.vocab_size")
        if self.name == "pretrained" and self.id is None:
            raise ValueError("tokenizer=pretrained needs a tokenizer.id")
        return self
