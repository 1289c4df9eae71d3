"""Probe for the Hugging Face Trainer."""

import inspect
import weakref
from functools import partial
from numbers import Real
from typing import Any

from torch import Tensor
from transformers import Trainer, TrainerCallback

from normlab.errors import ConfigError
from normlab.external.output import Resume
from normlab.external.recording import ProbedLoop
from normlab.integrations.callback import RecordingCallback

_STATE_KEY = "normlab"


class ProbeCallback(RecordingCallback, TrainerCallback):
    """Records every layer at each optimiser step: `Trainer(..., callbacks=[ProbeCallback(out="results/runs")])`.

    It takes the keyword arguments of `normlab.Probe`, and finds the optimiser and the loss scaler itself.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = _calling_trainer()
        if trainer.is_deepspeed_enabled or "lomo" in str(args.optim).lower():
            raise ConfigError(
                "ProbeCallback needs the parameters' gradients, which DeepSpeed and LOMO do not keep."
            )
        remembered = state.stateful_callbacks.get(_STATE_KEY, {})
        recording = self._start(
            kwargs["model"],
            Resume(state.global_step, remembered.get("folder")) if state.global_step else None,
            optimizer=kwargs["optimizer"],
            scaler=trainer.accelerator.scaler,
            clip=args.max_grad_norm,
            without_activations="DataParallel runs copies of the model; launch with torchrun instead"
            if args.n_gpu > 1
            else None,
        )
        # This goes into each checkpoint's trainer_state.json.
        state.stateful_callbacks[_STATE_KEY] = {"folder": self._folder()}
        self._validation: str | None = None
        if recording.is_active:
            _TrainingStep(trainer, recording)
        # The Trainer tells no callback of an exception. The record is then closed when the Trainer is freed,
        # to which it refers only weakly, or else as Python exits.
        closing = weakref.finalize(trainer, recording.close, "interrupted")
        recording.on_close.append(closing.detach)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._recording:
            self._recording.updated()

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        losses = {
            key: x for key, x in kwargs["metrics"].items() if key.endswith("_loss") and isinstance(x, Real)
        }
        if not (self._recording and state.global_step and losses):
            return
        # With several evaluation sets, the first is the one to judge by.
        self._validation = self._validation or ("eval_loss" if "eval_loss" in losses else next(iter(losses)))
        if self._validation != "eval_loss":
            self._recording.notes.add(f"val_loss is the Trainer's {self._validation}.")
        self._recording.log({"val_loss" if key == self._validation else key: x for key, x in losses.items()})

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._recording:
            self._recording.flush()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()


class _TrainingStep:
    """Stands in for `trainer.training_step` while a recording lasts.

    No callback is called between the last backward pass and clipping, and none is given a step's loss: the
    Trainer logs averages, in which it has replaced each NaN.
    """

    def __init__(self, trainer: Any, recording: ProbedLoop) -> None:
        self._trainer, self._recording = trainer, recording
        self._own, self._inner = vars(trainer).get("training_step"), trainer.training_step
        self._loss: Tensor | float = 0.0
        trainer.training_step = self
        recording.on_close.append(partial(_TrainingStep._remove, weakref.ref(self)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            loss = self._inner(*args, **kwargs)
        except BaseException as error:
            self._recording.end(error)
            raise
        # Each micro-batch's loss is already its share of the step's.
        self._loss = self._loss + loss.detach().float()
        if self._trainer.accelerator.sync_gradients:
            total, self._loss = self._loss, 0.0
            self._recording.commit(total)
        return loss

    @staticmethod
    def _remove(reference: "weakref.ref[_TrainingStep]") -> None:
        step = reference()
        if step and vars(step._trainer).get("training_step") is step:
            del step._trainer.training_step
            if step._own:
                step._trainer.training_step = step._own


def _calling_trainer() -> Any:
    """Callbacks are not handed their Trainer."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            return trainer
    raise ConfigError(
        "ProbeCallback works only inside transformers.Trainer. In another loop, use normlab.Probe."
    )
