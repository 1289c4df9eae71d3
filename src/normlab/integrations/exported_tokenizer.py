"""A run's tokenizer as one of transformers, which gives the ids that the run was trained on."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from normlab.config import Config
from normlab.data import load_corpus
from normlab.data.pretrained import read_tokenizer
from normlab.data.special_tokens import MASKS
from normlab.errors import RunError
from normlab.runs import Run
from normlab.runs.folder import ALPHABET, TOKENIZER

_END, _MASK, _PAD, _UNKNOWN = "<|end|>", "<|mask|>", "<|pad|>", "<|unknown|>"
_THEIR_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")


def tokenizer_of(run: Run, config: Config, design: Any) -> Any:
    """`design` is the model's config. None for a run on token ids whose tokenizer was not named."""
    if config.data.vocab_size and not config.tokenizer.id:
        return None
    backend = _backend(run, config)
    if config.is_pretrained:
        special = _their_tokens(backend, design)
    else:
        # Shards bring their own ends of documents.
        special = _their_tokens(backend) if " validation token ids" in run.summary["data"] else {}
        special = _add_our_tokens(backend, config, run.summary["vocab_size"]) | special
        if end := special.get("eos_token"):
            backend.post_processor = processors.TemplateProcessing(
                single="$A", pair=f"$A {end} $B", special_tokens=[(end, backend.token_to_id(end))]
            )
    special.setdefault("pad_token", special.get("eos_token"))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", "attention_mask"],
        model_max_length=getattr(design, "max_position_embeddings", None) or config.seq_len,
        **special,
    )


def _backend(run: Run, config: Config) -> Any:
    if config.tokenizer.name == "byte":
        backend = Tokenizer(models.BPE({letter: byte for byte, letter in bytes_to_unicode().items()}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.decoder = decoders.ByteLevel()
        return backend
    if config.tokenizer.name != "char":
        return read_tokenizer(_kept(run, config, TOKENIZER))
    letters = [*_kept(run, config, ALPHABET).read_bytes().decode(), _UNKNOWN]
    backend = Tokenizer(models.BPE({one: at for at, one in enumerate(letters)}, [], unk_token=_UNKNOWN))
    backend.decoder = decoders.Fuse()
    return backend


def _kept(run: Run, config: Config, name: str) -> Path:
    """Runs of release 0.1 did not keep their tokenizer, so it is fitted again."""
    if (run.path / name).is_file():
        return run.path / name
    if (corpus := load_corpus(config)).data_hash != run.summary["data_hash"]:
        raise RunError(f"{run.path} does not hold its tokenizer, and its text has changed. Restore the text.")
    return corpus.folder / name


def _add_our_tokens(backend: Any, config: Config, vocab_size: int) -> dict[str, Any]:
    known = max(backend.get_vocab().values()) + 1
    if vocab_size == (text_tokens := config.data.vocab_size or known):
        return {}
    # data.vocab_size may round the vocabulary up.
    names = [*(f"<|unused_{number}|>" for number in range(known, text_tokens)), _END, _MASK, _PAD]
    backend.add_special_tokens([AddedToken(name, normalized=False) for name in names])
    if [backend.token_to_id(name) for name in names] != list(range(known, vocab_size)):
        raise RunError(f"tokenizer.id={config.tokenizer.id} leaves no room for {_END}, {_MASK} and {_PAD}.")
    return {"eos_token": _END, "mask_token": _MASK, "pad_token": _PAD}


def _their_tokens(backend: Any, design: Any = None) -> dict[str, Any]:
    usual = {"eos_token": _THEIR_ENDS, "mask_token": MASKS if design else ()}
    found = {
        kind: next(filter(backend.get_vocab().__contains__, names), None) for kind, names in usual.items()
    }
    for kind in ("bos_token", "eos_token", "pad_token"):
        if isinstance(number := getattr(design, f"{kind}_id", None), int):
            found[kind] = backend.id_to_token(number)
    return {kind: token for kind, token in found.items() if token}
