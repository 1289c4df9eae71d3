"""A pretrained model's own special tokens, in the place of normlab's."""

from dataclasses import replace

import numpy as np

from normlab.config import Config
from normlab.config.hugging_face import published
from normlab.data.corpus import Corpus, Ids
from normlab.data.objective import IGNORE, Batch
from normlab.data.pretrained import read_tokenizer
from normlab.data.shards import TokenFiles
from normlab.errors import Refused
from normlab.runs.folder import TOKENIZER

MASKS = ("[MASK]", "<mask>")


class SpecialTokens:
    """The targets stay the same, so the floor does, and the loss can be compared with any other model's."""

    def __init__(self, corpus: Corpus, config: Config) -> None:
        tokenizer, params = read_tokenizer(corpus.folder / TOKENIZER), config.model.params
        encoded = tokenizer.encode("a")
        text = [place for place, sequence in enumerate(encoded.sequence_ids) if sequence is not None]
        # What the tokenizer puts around every text, such as [CLS] and [SEP].
        self._before, after = encoded.ids[: text[0]], encoded.ids[text[-1] + 1 :]
        self._after = [] if config.causal else after
        model = published(str(params["id"]), params["trust_remote_code"]).config
        eos = getattr(model, "eos_token_id", None)
        ends = [*after, *(eos if isinstance(eos, list) else [eos])]
        masks = [found for name in MASKS if (found := tokenizer.token_to_id(name)) is not None]
        if ends[0] is None or (config.masks and not masks):
            lacking = "that ends a document" if ends[0] is None else f"like {MASKS[0]}"
            raise Refused(f"tokenizer.id={config.tokenizer.id} has no token {lacking}.")
        ours = corpus.vocabulary
        # Shards end their documents themselves.
        self._theirs = {} if isinstance(corpus.train, TokenFiles) else {ours.end: int(ends[0])}
        self._theirs |= {ours.mask: masks[0]} if config.masks else {}

    def for_model(self, batch: Batch) -> Batch:
        def framed(rows: Ids, before: list[int], after: list[int]) -> Ids:
            first, last = (np.tile(np.array(ids, rows.dtype), (len(rows), 1)) for ids in (before, after))
            return np.hstack([first, rows, last])

        before, after, real = self._before, self._after, batch.real
        inputs, targets = (_swapped(ids, self._theirs) for ids in (batch.inputs, batch.targets))
        if real is not None:
            # A row that ends in padding has closed its document already.
            real = np.hstack([real[:, [0] * len(before)], real, real[:, [-1] * len(after)]])
        targets = framed(targets, [IGNORE] * len(before), [IGNORE] * len(after))
        return replace(batch, inputs=framed(inputs, before, after), targets=targets, real=real)

    def as_ours(self, ids: Ids) -> Ids:
        return _swapped(ids, {theirs: ours for ours, theirs in self._theirs.items()})


def _swapped(ids: Ids, pairs: dict[int, int]) -> Ids:
    return np.select([ids == old for old in pairs], list(pairs.values()), ids) if pairs else ids
