"""The start of a text, as much as an inspection reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from normlab.data.builtin import builtin_source
from normlab.data.source import ReadContext
from normlab.errors import DataError
from normlab.reading.text import TextFile

ROW_TOKENS = 256
"""The longest row, and what the gradients and the layer drop are taken on."""
# More than any tokenizer packs into the average token.
_LETTERS_IN_A_TOKEN = 32
_SHORTEST_PROSE = 200


@dataclass(frozen=True)
class Excerpt:
    source: str
    text: str
    is_whole: bool

    @classmethod
    def of_file(cls, path: Path, tokens: int) -> "Excerpt":
        return cls._of(str(path), TextFile(path).blocks(), tokens)

    @classmethod
    def built_in(cls, tokens: int) -> "Excerpt":
        """Its prose, without the code and the tables."""
        source = builtin_source()
        prose = (
            one for one in source.train(ReadContext()) if len(one) > _SHORTEST_PROSE and one[0].isalpha()
        )
        return cls._of(source.name, (" ".join(one.split()) + "\n" for one in prose), tokens)

    @classmethod
    def _of(cls, source: str, blocks: Iterable[str], tokens: int) -> "Excerpt":
        text, enough = "", _LETTERS_IN_A_TOKEN * tokens
        for block in blocks:
            if len(text := (text + block).lstrip()) > enough:
                return cls(source, text[:enough], is_whole=False)
        return cls(source, text.rstrip(), is_whole=True)

    def check_length(self, tokens: int) -> None:
        if tokens < 2:
            raise DataError(f"{self.source} is too short: it needs at least two tokens.")

    def describe(self, used: int, is_cut: bool) -> str:
        return f"{'all' if self.is_whole and not is_cut else 'the first'} {used:,} tokens of {self.source}"
