"""What a Hugging Face model's config.json means for a run's settings. Reading one imports transformers."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from normlab.config.meaning import Settings
from normlab.config.overrides import spell
from normlab.errors import ConfigError, Refused
from normlab.reading.network import hub_file

CONFIG_FILE = "config.json"
SIZES = {"depth": "num_hidden_layers", "width": "hidden_size", "heads": "num_attention_heads"}
"""transformers knows every family's own words for these by the same three names."""
AUTO_CLASSES = {"clm": "AutoModelForCausalLM", "mlm": "AutoModelForMaskedLM"}
_NARROWEST_HEAD = 16
# Devlin et al. 2019, arXiv:1810.04805. A rate that suits random weights would erase what these have learned.
_FINE_TUNING = {"optimizer": "adamw", "parametrization": "standard", "lr": 5e-5}
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Published:
    """A model's config as its authors saved it."""

    folder: Path
    revision: str | None
    """The commit, for a model of the Hub."""
    content: Mapping[str, Any]
    config: Any
    """The same as transformers reads it, with the family's defaults. Do not change it."""
    runs_own_code: bool

    @cached_property
    def objectives(self) -> list[str]:
        """Those for which the family has a class, the usual one first."""
        from transformers.models.auto import modeling_auto as auto

        families = {
            "mlm": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
            "clm": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        }
        own = self.content.get("auto_map", {}) if self.runs_own_code else {}
        found = [
            one for one in families if self.config.model_type in families[one] or AUTO_CLASSES[one] in own
        ]
        return found[::-1] if self.content.get("is_decoder") else found

    def fingerprint(self, pretrained: bool) -> str:
        """Edited files make another run."""
        parts = [json.dumps(self.content, sort_keys=True), *["own code"] * self.runs_own_code]
        if self.revision is None:
            patterns = ["*.py"] * self.runs_own_code + [*_WEIGHTS] * pretrained
            files = sorted(file for pattern in patterns for file in self.folder.glob(pattern))
            parts += [_digest(file, file.stat().st_ctime_ns) for file in files]
        elif pretrained or self.runs_own_code:
            parts.append(self.revision)
        return f"{self.config.model_type}-{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:8]}"


@lru_cache(maxsize=1024)
def _digest(file: Path, changed: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def published(name: str, trust_remote_code: bool) -> Published:
    file = hub_file("model.id", name, CONFIG_FILE, f"Without a network, give a folder with a {CONFIG_FILE}.")
    is_local = os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111  (these never raise)
    revision = None if is_local else file.parent.name
    return _read(name, file.absolute(), file.read_bytes(), revision, trust_remote_code)


@lru_cache(maxsize=64)
def _read(name: str, file: Path, text: bytes, revision: str | None, trust_remote_code: bool) -> Published:
    try:
        import transformers
    except ImportError:
        raise ConfigError("model=hf needs transformers: pip install 'normlab[transformers]'.") from None
    try:
        content = json.loads(text)
        family = content["model_type"]
        is_known = family in transformers.CONFIG_MAPPING
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{file} is no JSON object with a model_type ({error!r}).") from None
    if not is_known and "auto_map" not in content:
        raise ConfigError(
            f"model.id={name}: transformers {transformers.__version__} knows no {family!r} model."
        )
    if not (is_known or trust_remote_code):
        raise ConfigError(
            f"model.id={name} comes with code of its own. To run that code, add model.trust_remote_code=true, "
            "or give load_model trust_remote_code=True."
        )
    runs_own_code = trust_remote_code and "auto_map" in content
    try:
        if runs_own_code:
            place = name if revision else file.parent
            whole = transformers.AutoConfig.from_pretrained(place, revision=revision, trust_remote_code=True)
        else:
            whole = transformers.CONFIG_MAPPING[family].from_dict(json.loads(text))
    except Exception as error:  # Each family checks its config in its own way.
        raise ConfigError(f"transformers cannot read {file}: {' '.join(str(error).split())}") from None
    if whole.is_encoder_decoder:
        raise Refused(
            f"model.id={name} is an encoder-decoder ({family}), and normlab trains one stack on one text. "
            "To watch it in your own loop, use normlab.Probe."
        )
    # Of a model that also sees images, only the language model is trained.
    return Published(
        file.parent, revision, content.get("text_config") or content, whole.get_text_config(), runs_own_code
    )


def prescriptions(asked: Settings) -> dict[str, Any]:
    """The settings that the model brings, where `asked` has no others."""
    if asked.get("model.id") is None:
        raise ConfigError(f"model=hf needs model.id=OWNER/NAME, or a folder with a {CONFIG_FILE}.")
    name, pretrained = str(asked["model.id"]), asked.get("model.pretrained") is True
    found = {"tokenizer": "pretrained", "tokenizer.id": name, **_FINE_TUNING} if pretrained else {}
    if pretrained and asked.get("tokenizer", "pretrained") != "pretrained":
        raise Refused(
            f"model.pretrained=true needs the model's own tokens, not tokenizer={asked['tokenizer']}."
        )
    if asked.get("model.fingerprint") and asked.keys() >= {"depth", "width", "objective"}:
        # A run's recorded settings are whole, so they can be read without the model's files.
        return found
    model = published(name, asked.get("model.trust_remote_code") is True)
    family, own = (
        model.config.model_type,
        {key: getattr(model.config, word, None) for key, word in SIZES.items()},
    )
    if not (model.objectives and isinstance(own["depth"], int) and isinstance(own["width"], int)):
        raise Refused(f"model.id={name} is no causal or masked language model, but a {family} model.")
    if asked.get("objective") in AUTO_CLASSES.keys() - model.objectives:
        raise Refused(
            f"objective={asked['objective']}: transformers has no such model of the {family} family."
        )
    for key, size in own.items():
        given = asked.get(key, size)
        is_cut = key == "depth" and isinstance(given, int) and given < model.config.num_hidden_layers
        if pretrained and given != size and not is_cut:
            raise Refused(
                f"{spell(key, given)} does not fit the pretrained weights, which have {key}={size}."
            )
    if not isinstance(own["heads"], int):
        if "heads" in asked:
            raise Refused(f"{spell('heads', asked['heads'])} has no effect: a {family} model has no heads.")
        own["heads"] = 1
    elif isinstance(width := asked.get("width"), int | float) and 2 <= width <= 1 << 20:
        own["heads"] = _heads(model.config, int(width))
    return (
        found | own | {"objective": model.objectives[0], "model.fingerprint": model.fingerprint(pretrained)}
    )


def _heads(config: Any, width: int) -> int:
    """The config's own number, or fewer where they would be too narrow. Whole groups share their keys."""
    heads: int = config.num_attention_heads
    if width == config.hidden_size:
        return heads
    narrowest = min(_NARROWEST_HEAD, config.hidden_size // heads)
    group = heads // (getattr(config, "num_key_value_heads", None) or heads)
    fitting = [n for n in range(1, heads + 1) if width % (2 * n) == 0 and width // n >= narrowest]
    return max(fitting, key=lambda n: (n % group == 0, n), default=1)
