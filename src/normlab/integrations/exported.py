"""An exported model as transformers loads it. The folder's modeling_normlab.py imports these classes."""

import importlib
import shutil
import sys
import zipfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import (
    BaseModelOutput,
    CausalLMOutput,
    MaskedLMOutput,
    SequenceClassifierOutput,
)
from transformers.utils.hub import cached_file

from normlab.config import Config, search_path
from normlab.config.compose import compose
from normlab.config.method import FrozenCode
from normlab.errors import ConfigError
from normlab.model.encoder import Encoder
from normlab.model.factory import new_model
from normlab.model.foreign.own import call_of

OWN_CODE = "own_code.zip"
FROZEN = ".pickle"


class NormlabConfig(PretrainedConfig):
    """`settings` are the run's, and `own_methods` holds by group what the YAML of a user's method held."""

    model_type = "normlab"
    has_no_defaults_at_init = True

    def __init__(
        self, settings: dict[str, Any], own_methods: dict[str, Any], vocab_size: int, **more: Any
    ) -> None:
        self.settings, self.own_methods, self.vocab_size = settings, own_methods, vocab_size
        self.hidden_size, self.num_hidden_layers = settings["width"], settings["depth"]
        self.max_position_embeddings = settings["seq_len"]
        super().__init__(**{"tie_word_embeddings": True, "use_cache": False, **more})

    def save_pretrained(self, save_directory: Any, *more: Any, **options: Any) -> None:
        """A fine-tuned copy needs the user's methods too."""
        super().save_pretrained(save_directory, *more, **options)
        if self.own_methods and self.name_or_path:
            with suppress(shutil.SameFileError):
                shutil.copyfile(self._own_code(), Path(save_directory, OWN_CODE))

    def _own_code(self) -> str:
        return str(cached_file(str(self.name_or_path), OWN_CODE))

    def of_run(self) -> Config:
        frozen = _open_own_code(self._own_code()) if self.own_methods else {}
        methods = [
            search_path.GivenMethod(group, self.settings[group], content, frozen.get(group))
            for group, content in self.own_methods.items()
        ]
        with search_path.offering(methods):
            return compose(self.settings, collapse=True)


def _open_own_code(path: str) -> dict[str, FrozenCode]:
    """Makes the archive's modules importable, and returns its classes from notebooks by their group."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for name, source in files.items():
        known = sys.modules.get(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
        if known and known.__loader__.get_data(known.__file__) != source:  # type: ignore[union-attr]
            raise ConfigError(
                f"This process has imported {known.__file__}, and the model needs another version of it. "
                "Load the model in a new process."
            )
    sys.path.insert(0, str(Path(path).absolute()))
    importlib.invalidate_caches()
    return {
        name.removesuffix(FROZEN): FrozenCode(pickled=pickled, fingerprint="", source="", cells={})
        for name, pickled in files.items()
        if name.endswith(FROZEN)
    }


def repeated_weights(model: nn.Module) -> dict[str, str]:
    """Each further name of a tensor, with its first one. A safetensors file holds a tensor once."""
    names = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        names[id(tensor)].append(name)
    return {other: first for first, *others in names.values() for other in others}


def persist_buffers(model: nn.Module) -> None:
    """As it loads a model, transformers empties every buffer that the weights' file lacks."""
    for module in model.modules():
        module._non_persistent_buffers_set.clear()


class _Exported(PreTrainedModel):
    config_class = NormlabConfig
    base_model_prefix = "stack"
    # The Trainer would otherwise take the loss for a sum over its accumulated batches.
    accepts_loss_kwargs = False

    def __init__(self, config: NormlabConfig) -> None:
        super().__init__(config)
        self.run_config = config.of_run()
        # transformers builds on the meta device, but some methods are set up by a forward pass.
        with torch.device("cpu"):
            self.stack = new_model(self.run_config, config.vocab_size)
        persist_buffers(self.stack)
        self._add_head()
        self._tied_weights_keys = repeated_weights(self)
        self.post_init()  # type: ignore[no-untyped-call]

    def _add_head(self) -> None:
        pass

    def _init_weights(self, module: nn.Module) -> None:
        pass

    def get_input_embeddings(self) -> nn.Module:
        return next(module for module in self.stack.modules() if isinstance(module, nn.Embedding))

    def _by_token(self, tokens: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Positions count from a row's first real token, and so padding is moved to the end and back."""
        if attention_mask is None or attention_mask.all():
            return self._padded_last(tokens, None)
        real, order = attention_mask.bool().sort(dim=1, descending=True, stable=True)
        output = self._padded_last(tokens.gather(1, order), real)
        return output.take_along_dim(order.argsort(1)[..., None], 1)

    def _padded_last(self, tokens: Tensor, real: Tensor | None) -> Tensor:
        return call_of(self.stack, self.run_config)(self.stack, tokens, real)

    def _with_router_loss(self, loss: Tensor) -> Tensor:
        return loss + getattr(self.stack, "auxiliary_loss", 0.0) if self.training else loss


class NormlabForCausalLM(_Exported, GenerationMixin):
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> CausalLMOutput:
        logits: Any = self._by_token(input_ids, attention_mask)
        loss: Any = None if labels is None else self._with_router_loss(_loss(logits[:, :-1], labels[:, 1:]))
        return CausalLMOutput(loss, logits)

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        """There is no cache of keys and values, so each token takes a pass over the last `seq_len`."""
        window = slice(-self.run_config.seq_len, None)
        mask = None if attention_mask is None else attention_mask[:, window]
        return {"input_ids": input_ids[:, window], "attention_mask": mask}


class NormlabForMaskedLM(_Exported):
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> MaskedLMOutput:
        logits: Any = self._by_token(input_ids, attention_mask)
        loss: Any = None if labels is None else self._with_router_loss(_loss(logits, labels))
        return MaskedLMOutput(loss, logits)


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


class NormlabModel(_Exported):
    """normlab's own stack without its head."""

    stack: Encoder
    _keys_to_ignore_on_load_unexpected = (r"stack\.head\.", r"stack\.logit_scale\.")  # type: ignore[assignment]

    def _add_head(self) -> None:
        self.stack.head, self.stack.logit_scale = nn.Identity(), None  # type: ignore[assignment]

    def _padded_last(self, tokens: Tensor, real: Tensor | None) -> Tensor:
        return self.stack.placement.exit(self.stack.last_stream(tokens, real))

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> Any:
        hidden: Any = self._by_token(input_ids, attention_mask)
        return BaseModelOutput(hidden)


class _Classifier(nn.Linear):
    """The one layer that an export has no weights for."""


class NormlabForSequenceClassification(NormlabModel):
    """Reads a causal model's last token. A masked model was trained without [CLS], so its tokens are averaged."""

    def _add_head(self) -> None:
        super()._add_head()
        self.classifier = _Classifier(self.config.hidden_size, self.config.num_labels or 1)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, _Classifier):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> SequenceClassifierOutput:
        read = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if self.run_config.causal:
            read = read * (read.cumsum(1) == read.sum(1, keepdim=True))
        hidden = self._by_token(input_ids, attention_mask).where(read[..., None].bool(), 0)
        logits: Any = self.classifier(hidden.sum(1) / read.sum(1, keepdim=True))
        loss: Any = None
        if labels is not None:
            loss = self._with_router_loss(self.loss_function(labels, logits, self.config))
        return SequenceClassifierOutput(loss, logits)
