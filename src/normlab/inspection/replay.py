"""The evidence that `Probe(stop=True)` saves, as the weights and the input of an inspection."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from normlab.errors import ConfigError, Refused
from normlab.inspection import hugging_face
from normlab.inspection.subject import LossOfOutput, PassArguments, Passes
from normlab.reading.network import first_line


class SavedStep:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._saved: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
            self._batches = self._saved["calls"]
        except OSError as error:
            raise ConfigError(f"Cannot read {file}: {first_line(error)}.") from None
        except Exception:  # A file of another kind fails in many ways.
            raise ConfigError(
                f"{file} is not the evidence that Probe(stop=True) saves. For a checkpoint, give its folder, "
                "or load it yourself and use normlab.inspect(model, batch)."
            ) from None
        if not self._batches:
            raise Refused(f"{file} holds no batch, since the model was not called in that step.")

    def model(self) -> nn.Module:
        if self._saved["hf_class"] is None or self._saved["weights"] is None:
            raise Refused(f"{self._file} needs its model: normlab.inspect(model, {str(self._file)!r}).")
        return hugging_face.untrained(self._saved["hf_class"], self._saved["hf_config"])

    def passes(self, model: nn.Module, loss: LossOfOutput | None) -> Passes:
        """Loads the saved weights into `model`."""
        calls = [
            PassArguments(one["args"], one["kwargs"], loss, one["cpu_rng"], one["device_rng"], one["method"])
            for one in self._batches
        ]
        notes = []
        if (weights := self._saved["weights"]) is None:
            notes.append("The run was sharded, so no weights were saved. These are the given model's.")
        else:
            self._load(model.float(), weights)
        if next(model.parameters()).is_cpu != (calls[0].device_rng is None):
            notes.append("The step was taken on another kind of device, so dropout draws other masks here.")
        elif calls[0].device_rng is not None:
            notes.append(
                "On an accelerator, dropout may draw other masks in each precision, which lowers the cosines."
            )
        description = f"the batch of step {self._saved['step']}, from {self._file}, in training mode"
        return Passes(description, calls, calls, training=True, notes=notes)

    def _load(self, model: nn.Module, weights: dict[str, Any]) -> None:
        for wrapper in ("_orig_mod.", "module.", "_orig_mod."):
            if weights.keys() != model.state_dict().keys():
                weights = {name.removeprefix(wrapper): value for name, value in weights.items()}
        # A new Flan-T5 ties its head to its embeddings, while a trained one has two matrices.
        saved, built = (len({x.data_ptr() for x in one.values()}) for one in (weights, model.state_dict()))
        device = next(model.parameters()).device
        try:
            model.load_state_dict(weights, assign=saved > built)
            model.to(device)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise ConfigError(f"{self._file} holds the weights of another model. {cause}") from None
