"""How many bytes of text each token stands for, which bits per byte needs."""

import json
from typing import Any

import numpy as np

from normlab.data.corpus import Corpus, Ids
from normlab.data.shards import TokenFiles
from normlab.runs.folder import ALPHABET, TOKENIZER


def token_bytes(corpus: Corpus) -> Ids:
    """By id, with 0 where it is not known. The end of a document counts as one byte, as a line end would."""
    folder, vocabulary = corpus.folder, corpus.vocabulary
    if (folder / TOKENIZER).exists():
        known = _of_subwords(json.loads((folder / TOKENIZER).read_bytes()))
    elif (folder / ALPHABET).exists():
        known = {
            at: len(letter.encode()) for at, letter in enumerate((folder / ALPHABET).read_bytes().decode())
        }
    else:
        known = (
            {} if isinstance(corpus.train, TokenFiles) else dict.fromkeys(range(vocabulary.text_tokens), 1)
        )
    lengths = np.zeros(vocabulary.targets, np.int64)
    lengths[[*known, vocabulary.end]] = [*known.values(), 1]
    return lengths


def _of_subwords(saved: dict[str, Any]) -> dict[int, int]:
    """Only byte-level BPE spells each byte with one letter. Others may drop case or spaces, or add a space."""
    steps = (saved["pre_tokenizer"] or {}).get("pretokenizers") or [saved["pre_tokenizer"] or {}]
    spells_bytes = any(step.get("type") == "ByteLevel" and not step["add_prefix_space"] for step in steps)
    loses_nothing = (saved["normalizer"] or {"type": "NFC"})["type"] == "NFC" and all(
        step.get("type") in ("ByteLevel", "Digits") or step.get("behavior") == "Isolated" for step in steps
    )
    if not (spells_bytes and loses_nothing and saved["model"]["type"] == "BPE"):
        return {}
    added = {
        one["id"]: 1 if one["special"] else len(one["content"].encode()) for one in saved["added_tokens"]
    }
    return {number: len(token) for token, number in saved["model"]["vocab"].items()} | added
