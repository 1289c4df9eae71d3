"""Models for use outside the harness."""

from collections.abc import Iterable

from normlab.cli.compose import compose
from normlab.cli.overrides import single_values
from normlab.model.encoder import Encoder


def build_model(overrides: Iterable[str] = (), *, vocab_size: int) -> Encoder:
    """A fresh encoder from command-line overrides: token ids [B, T] to logits [B, T, V]."""
    return Encoder(
        compose(single_values([overrides] if isinstance(overrides, str) else overrides)), vocab_size
    )
