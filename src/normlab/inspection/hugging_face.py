"""A checkpoint of transformers, and a text as its input."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from normlab.data import IGNORE
from normlab.errors import ConfigError, Refused
from normlab.inspection.subject import PassArguments, Passes
from normlab.inspection.texts import ROW_TOKENS, Excerpt
from normlab.judge.formatting import count
from normlab.reading.network import first_line, hub_file

_MASKED_EVERY = 7
NEXT_TOKEN = "next-token prediction"


def load(name: str, trust_remote_code: bool) -> tuple[nn.Module, list[str]]:
    """The model in fp32 with the head that it was saved with, and what the user should know of it."""
    file = hub_file("model", name, "config.json", "Without a network, give a folder with a config.json.")
    transformers = _transformers()
    config = _read(transformers.AutoConfig, name, trust_remote_code)
    if getattr(config, "quantization_config", None):
        raise Refused(f"{name} is quantised, and inspect needs floating-point weights.")
    options = {"config": _without_kernels(config), "dtype": torch.float32, "output_loading_info": True}
    saved_as, own = next(iter(config.architectures or []), ""), getattr(config, "auto_map", {})
    autos = [
        auto for auto, target in own.items() if trust_remote_code and str(target).endswith(f".{saved_as}")
    ]
    kind = getattr(transformers, next(iter(autos), saved_as), None)
    if not hasattr(kind, "from_pretrained"):
        kind = transformers.AutoModel
    model, report = _read(kind, name, trust_remote_code, **options)
    notes = []
    if missing := sorted(report["missing_keys"]):
        notes.append(
            f"{file.parent} lacks {count(len(missing), 'tensor')} of a {type(model).__name__}, from {missing[0]} on. "
            "Those have random values here."
        )
    return model, notes


def untrained(class_name: str, config: dict[str, Any]) -> nn.Module:
    """Only a model class of transformers itself, so that a file cannot name other code."""
    transformers = _transformers()
    kind = getattr(transformers, class_name, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise Refused(f"transformers {transformers.__version__} has no model class {class_name}.")
    design = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    model: nn.Module = kind(_without_kernels(design))
    return model


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise ConfigError("This model needs transformers: pip install 'normlab[transformers]'.") from None
    return transformers


def _without_kernels(config: Any) -> Any:
    """A config could name a kernel of the Hub, which is someone's code."""
    # The fused attention cannot cap its logits, and transformers then leaves the cap out.
    config._attn_implementation = (
        "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None
    )
    config._experts_implementation = None
    return config


def _read(kind: Any, name: str, trust_remote_code: bool, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
    except Exception as error:  # Each family, and each kind of file, fails in its own way.
        if "trust_remote_code" in str(error) and not trust_remote_code:
            raise ConfigError(
                f"{name} comes with code of its own. To run that code, add --trust-remote-code, "
                "or trust_remote_code=True in Python."
            ) from None
        raise ConfigError(f"{kind.__name__} cannot load {name}: {first_line(error)}.") from error


def prepare(model: nn.Module) -> None:
    """For a model of transformers; any other is left alone."""
    for module in model.modules():
        if hasattr(config := getattr(module, "config", None), "to_diff_dict"):
            vars(config)["use_cache"] = False
            if getattr(config, "_experts_implementation", None):
                # The grouped product is made for bf16 on a GPU.
                config._experts_implementation = "eager"  # type: ignore[union-attr]


def _is_for(model: nn.Module, task: str) -> bool:
    if not hasattr(getattr(model, "config", None), "to_diff_dict"):
        return False
    from transformers.models.auto import modeling_auto

    names = getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").values()
    # A checkpoint's own class is in no table, but follows the convention.
    suffix = {"CAUSAL_LM": "ForCausalLM", "MASKED_LM": "ForMaskedLM"}.get(task)
    return type(model).__name__ in names or (suffix is not None and type(model).__name__.endswith(suffix))


def with_next_token_loss(model: nn.Module, call: PassArguments) -> PassArguments | None:
    """For a causal language model that was given neither labels nor a loss."""
    ids = call.kwargs.get("input_ids", next(iter(call.args), None))
    if call.loss or "labels" in call.kwargs or len(call.args) > 1 or not _is_for(model, "CAUSAL_LM"):
        return None
    if not isinstance(ids, Tensor) or ids.ndim != 2 or ids.shape[1] < 2:
        return None
    mask = call.kwargs.get("attention_mask")
    real = mask != 0 if isinstance(mask, Tensor) and mask.shape == ids.shape else torch.ones_like(ids).bool()
    targets = ids[:, 1:].long().where(real[:, 1:] & real[:, :-1], IGNORE)
    return replace(call, loss=partial(_next_token_loss, targets))


def _next_token_loss(targets: Tensor, output: Any) -> Tensor:
    logits = output[0][:, :-1].flatten(0, 1).float()
    return F.cross_entropy(logits, targets.flatten().to(logits.device), ignore_index=IGNORE)


def passes_on_text(model: Any, name: str, trust_remote_code: bool, text: Excerpt, tokens: int) -> Passes:
    """Each row of the text is a pass of its own, so nothing is padded."""
    if model.main_input_name != "input_ids":
        raise Refused(f"{name} takes {model.main_input_name}, not text. Use normlab.inspect(model, batch).")
    tokenizer = _read(_transformers().AutoTokenizer, name, trust_remote_code)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise ConfigError(f"{name} holds no tokenizer. Save one there, or use normlab.inspect(model, batch).")
    limits = (getattr(model.config, "max_position_embeddings", None), tokenizer.model_max_length)
    length = min(ROW_TOKENS, tokens, *(limit for limit in limits if limit and limit > 0))
    rows, is_cut = _rows(tokenizer, text, length, tokens)
    watched = [PassArguments(kwargs={"input_ids": row}) for row in rows]
    scored, objective = watched[:1], Passes.objective
    if _is_for(model, "SEQ_TO_SEQ_CAUSAL_LM"):
        watched = [PassArguments(kwargs={"input_ids": row, "labels": row}) for row in rows]
        scored, objective = watched[:1], "repeating the encoder's text"
    elif model.config.is_encoder_decoder and model.base_model is model:
        watched = [PassArguments(kwargs={"input_ids": row, "decoder_input_ids": row}) for row in rows]
        scored = watched[:1]
    elif _is_for(model, "MASKED_LM") and tokenizer.mask_token_id is not None:
        scored = [PassArguments(kwargs=(masked := _masked(rows[0], tokenizer)))]
        objective = f"predicting {count(int((masked['labels'] != IGNORE).sum()), 'masked token')}"
    elif causal := with_next_token_loss(model, watched[0]):
        scored, objective = [causal], NEXT_TOKEN
    description = text.describe(sum(row.numel() for row in rows), is_cut)
    if len(rows) > 1:
        description += f", in {len(rows)} rows; gradients and the layer drop use the first row"
    return Passes(description, watched, scored, objective, tokenizer.convert_ids_to_tokens)


def _rows(tokenizer: Any, text: Excerpt, length: int, tokens: int) -> tuple[list[Tensor], bool]:
    """Each row gets the special tokens that the tokenizer puts around a text. Also whether text is left over."""
    whole = tokenizer(text.text, return_special_tokens_mask=True, verbose=False)
    ids, own = whole["input_ids"], [at for at, added in enumerate(whole["special_tokens_mask"]) if not added]
    text.check_length(len(own))
    before, body, after = ids[: own[0]], ids[own[0] : own[-1] + 1], ids[own[-1] + 1 :]
    added = len(before) + len(after)
    rows = []
    while body and (room := min(length, tokens) - added) > 0:
        rows.append(torch.tensor([[*before, *body[:room], *after]]))
        body, tokens = body[room:], tokens - room - added
    return rows, bool(body)


def _masked(row: Tensor, tokenizer: Any) -> Mapping[str, Tensor]:
    words = (~torch.isin(row, torch.tensor(tokenizer.all_special_ids))).cumsum(1)
    chosen = (words % _MASKED_EVERY == 2) & (words.diff(prepend=words[:, :1] * 0) > 0)
    return {
        "input_ids": row.masked_fill(chosen, tokenizer.mask_token_id),
        "labels": row.where(chosen, IGNORE),
    }
