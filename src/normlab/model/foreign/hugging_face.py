"""model=hf: a language model of transformers, scaled to the run's sizes and given its tokens."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from normlab.config import Config, search_path
from normlab.config.hugging_face import AUTO_CLASSES, SIZES, Published, published
from normlab.config.overrides import spell
from normlab.data.corpus import Vocabulary
from normlab.errors import ConfigError, Damaged, Refused

_NOT_OF_THE_CONFIG = ("id", "pretrained", "trust_remote_code", "attn_implementation", "fingerprint")
_FOLLOWS_WIDTH = re.compile(
    r"(\w*_)?(intermediate_size(_mlp)?|lora_rank)|n_inner|d_ff|ffn_dim|hidden_dim|ffn_hidden_size"
    r"|embedding_size|word_embed_proj_dim|pooler_hidden_size"
)
_FOLLOWS_HEAD = re.compile(r"(qk_\w*|v_)?head_dim|rotary_dim|query_pre_attn_scalar")
_BY_LAYER = re.compile(r"\w*layer_types|no_rope_layers|layers_block_type|\w*_per_layer")
_SET_BY = {
    "vocab_size": "tokenizer",
    "dtype": "precision",
    "torch_dtype": "precision",
    "is_decoder": "objective",
}


def language_model(config: Config, vocab_size: int, with_weights: bool = True) -> nn.Module:
    """Without `with_weights`, a pretrained model has only its shape."""
    params = config.model.params
    source = published(str(params["id"]), params["trust_remote_code"])
    if source.fingerprint(config.is_pretrained) != params["fingerprint"]:
        raise ConfigError(
            f"The files of model.id={params['id']} have changed since these settings were recorded "
            f"(model.fingerprint={params['fingerprint']}). Restore them, or start a new run."
            + " If the run used the model's own code, add model.trust_remote_code=true."
            * ("auto_map" in source.content)
        )
    with _naming_the_model(config):
        content = _with_own_keys(_scaled(source, config), source, config)
        design = _design(source, content)
        if not config.is_pretrained:
            design = _design(source, content | _token_keys(design, config, Vocabulary.of_size(vocab_size)))
        elif Vocabulary.of_size(vocab_size).text_tokens > design.vocab_size:
            raise ConfigError(
                f"tokenizer.id={config.tokenizer.id} has more tokens than the {design.vocab_size:,} of "
                f"model.id={params['id']}."
            )
        return (
            _pretrained(source, design, config)
            if config.is_pretrained and with_weights
            else _new(design, config)
        )


def from_saved(file: Path, config: Config) -> nn.Module:
    """With new weights, from the config that a run keeps of its model."""
    if not file.is_file():
        raise Damaged(file.parent, f"{file.name} is missing")
    return _new(copy.deepcopy(published(str(file), trust_remote_code=False).config), config)


class Caller:
    """Calls the model as a trainer of transformers would, and keeps the router's balance loss."""

    def __init__(self, model: Any, seq_len: int) -> None:
        self._seq_len, self._longest = seq_len, _positions(model)
        self._check_length(seq_len)
        self._pad = getattr(model.config, "pad_token_id", None) or 0
        self._balance_weight = getattr(model.config, "router_aux_loss_coef", 0.0)
        self.auxiliary_loss: Tensor | float = 0.0
        self.notes = []
        if self._balance_weight and not getattr(model.config, "output_router_logits", True):
            self.notes.append(
                "As in transformers, this config adds no loss that balances the experts. "
                "To add it, set model.output_router_logits=true."
            )

    def __call__(self, model: nn.Module, tokens: Tensor, real: Tensor | None) -> Tensor:
        # A pretrained model's rows are longer by its special tokens.
        self._check_length(tokens.shape[1])
        if real is None:
            output = model(input_ids=tokens)
        else:
            output = model(input_ids=tokens.where(real, self._pad), attention_mask=real.long())
        if isinstance(balance := getattr(output, "aux_loss", None), Tensor):
            self.auxiliary_loss = self._balance_weight * balance
        logits: Tensor = output.logits
        return logits

    def _check_length(self, length: int) -> None:
        if self._longest is not None and length > self._longest:
            raise Refused(
                f"seq_len={self._seq_len} gives rows of {length} tokens, and the model has {self._longest} "
                "positions. Lower it, or raise model.max_position_embeddings."
            )


def _positions(model: Any) -> int | None:
    if (table := _table_after_padding(model)) is not None:
        return table.num_embeddings - (table.padding_idx or 0) - 1
    stated = getattr(model.config, "max_position_embeddings", None)
    return stated if isinstance(stated, int) and stated > 0 else None


def _table_after_padding(model: Any) -> nn.Embedding | None:
    """RoBERTa numbers its positions from the padding id on."""
    tables = (part for name, part in model.named_modules() if name.endswith("position_embeddings"))
    return next(
        (one for one in tables if isinstance(one, nn.Embedding) and one.padding_idx is not None), None
    )


def _scaled(source: Published, config: Config) -> dict[str, Any]:
    """The config's content at the run's depth, width and heads, with its other sizes in proportion."""
    before, changes = source.config, dict[str, Any]()
    heads = getattr(before, SIZES["heads"], 1)
    wider = config.width / before.hidden_size
    wider_head = wider * heads / config.heads
    for key, value in before.to_dict().items():
        if type(value) is int and value > 0 and _FOLLOWS_WIDTH.fullmatch(key) and wider != 1:
            changes[key] = max(1, round(value * wider))
        elif type(value) is int and value > 0 and _FOLLOWS_HEAD.fullmatch(key) and wider_head != 1:
            # RoPE rotates pairs of features.
            changes[key] = 2 * max(1, round(value * wider_head / 2))
        elif isinstance(value, list) and len(value) == before.num_hidden_layers and _BY_LAYER.fullmatch(key):
            changes[key] = [value[layer % len(value)] for layer in range(config.depth)]
    if shared := getattr(before, "num_key_value_heads", None):
        divisors = (n for n in range(1, config.heads + 1) if config.heads % n == 0)
        changes["num_key_value_heads"] = min(divisors, key=lambda n: abs(n - shared * config.heads / heads))
    changes |= {word: getattr(config, key) for key, word in SIZES.items() if hasattr(before, word)}
    content = copy.deepcopy(dict(source.content))
    for key, value in changes.items():
        content.pop(key, None)
        content[before.attribute_map.get(key, key)] = value
    return content


def _with_own_keys(content: dict[str, Any], source: Published, config: Config) -> dict[str, Any]:
    """`model.KEY=VALUE`, where a dot leads into a nested key."""
    known, aliases = source.config.to_dict(), source.config.attribute_map
    set_by = _SET_BY | {aliases.get(word, word): key for key, word in SIZES.items()}
    for key, value in config.model.params.items():
        if key in _NOT_OF_THE_CONFIG:
            continue
        first, *inner = key.split(".")
        first, typed = aliases.get(first, first), spell(f"model.{key}", value)
        if first in set_by:
            raise ConfigError(f"{typed}: normlab sets this key. Use {set_by[first]}= instead.")
        if first not in known or first.startswith("_") or first == "auto_map":
            guess = search_path.suggestion(first, known)
            raise ConfigError(
                f"{typed}: a {source.config.model_type} config has no key {first}.{guess}"
                f"\nKeys: {', '.join(sorted(name for name in known if not name.startswith('_')))}."
            )
        if inner:
            if not isinstance(known[first], dict) or len(inner) > 1 or inner[0] not in known[first]:
                raise ConfigError(f"{typed}: there is no such key in {first}, which is {known[first]}.")
            value = (content.get(first) or known[first]) | {inner[0]: value}
        # A command line writes 0 for 0.0, which transformers refuses.
        content[first] = float(value) if type(value) is int and isinstance(known[first], float) else value
    return content


def _design(source: Published, content: Mapping[str, Any]) -> Any:
    design = type(source.config).from_dict(copy.deepcopy(dict(content)))
    design.name_or_path = source.config.name_or_path
    return design


def _token_keys(design: Any, config: Config, vocabulary: Vocabulary) -> dict[str, Any]:
    """The config's own special ids would name ordinary tokens of our text, and padding's row never learns."""
    special = {"pad": vocabulary.pad, "mask": vocabulary.mask}
    ids = {
        key: special.get(key.partition("_")[0], vocabulary.end)
        for key in design.to_dict()
        if key.endswith("_token_id")
    }
    keys = ids | {"vocab_size": vocabulary.size}
    if config.masks or hasattr(design, "type_vocab_size"):
        with torch.device("meta"):
            model: Any = _new(copy.deepcopy(design), config)
        if _table_after_padding(model) is not None:
            keys["max_position_embeddings"] = (
                design.max_position_embeddings + vocabulary.pad - design.pad_token_id
            )
    return keys


def _prepared(design: Any, config: Config) -> tuple[Any, dict[str, Any]]:
    """The class that builds the model, and its options."""
    import transformers

    design.use_cache, design.return_dict = False, True
    if hasattr(design, "is_decoder"):
        design.is_decoder = config.causal
    # The fused kernel cannot cap its logits, and transformers then leaves the cap out.
    exact = "eager" if getattr(design, "attn_logit_softcapping", None) else None
    options = {
        "attn_implementation": config.model.params["attn_implementation"] or exact,
        "trust_remote_code": config.model.params["trust_remote_code"],
        "dtype": torch.float32,
    }
    if hasattr(design, "_experts_implementation"):
        # The grouped product is made for bf16.
        options["experts_implementation"] = None if config.precision == "bf16" else "eager"
    # Either could name a kernel of the Hub, which is someone's code.
    design._attn_implementation = design._experts_implementation = None
    return getattr(transformers, AUTO_CLASSES[config.objective]), options


def _new(design: Any, config: Config) -> nn.Module:
    auto, options = _prepared(design, config)
    model: nn.Module = auto.from_config(design, **options)
    return model


def _pretrained(source: Published, design: Any, config: Config) -> nn.Module:
    if getattr(design, "quantization_config", None):
        raise Refused(f"model.id={config.model.params['id']} has quantised weights, which cannot be trained.")
    auto, options = _prepared(design, config)
    place = config.model.params["id"] if source.revision else source.folder
    model, report = auto.from_pretrained(
        place, config=design, revision=source.revision or "main", output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise Refused(
            f"model.id={config.model.params['id']} has no weights for {len(missing)} parameters of a "
            f"{type(model).__name__}, such as {missing[0]}. It was not saved for objective={config.objective}."
        )
    trainable: nn.Module = model.train()
    return trainable


@contextmanager
def _naming_the_model(config: Config) -> Iterator[None]:
    try:
        yield
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # Each family checks its config in its own way.
        raise ConfigError(
            f"transformers cannot build model.id={config.model.params['id']} at depth={config.depth}, "
            f"width={config.width} and heads={config.heads}. {type(error).__name__}: {' '.join(str(error).split())}"
        ) from error
