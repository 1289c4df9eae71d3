"""Probe for Lightning's Trainer."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from torch import Tensor

from normlab.errors import ConfigError
from normlab.external.optimizers import unwrapped
from normlab.external.output import Resume
from normlab.integrations.callback import RecordingCallback
from normlab.runs.log_columns import loss_columns, plainest

if TYPE_CHECKING:
    Callback = object
else:
    # Lightning comes under two names, and each refuses the callbacks of the other.
    _INSTALLED = [
        name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.split(".")[0])
    ]
    Callback = type(
        "Callback", tuple(import_module(n).Callback for n in _INSTALLED or ["lightning.pytorch"]), {}
    )


class ProbeCallback(RecordingCallback, Callback):
    """Records every layer at each optimiser step: `Trainer(callbacks=[ProbeCallback(out="results/runs")])`.

    It takes the keyword arguments of `normlab.Probe`, and finds the optimisers and the loss scaler itself.
    """

    _resume: Resume | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # This comes before a checkpoint is loaded. A Trainer that has steps behind it goes on from them.
        if not trainer.global_step:
            self._resume = None

    def state_dict(self) -> dict[str, Any]:
        if self._recording:
            self._recording.flush()
            self._resume = Resume(self._recording.steps, self._folder())
        return vars(self._resume).copy() if self._resume else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resume = Resume(**state_dict)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if "DeepSpeed" in type(trainer.strategy).__name__:
            raise ConfigError("ProbeCallback needs the parameters' gradients, which DeepSpeed does not keep.")
        resume = self._resume or (Resume(trainer.global_step, None) if trainer.global_step else None)
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        recording = self._start(
            pl_module, resume, optimizer=trainer.optimizers, scaler=scaler, clip=trainer.gradient_clip_val
        )
        if len(trainer.optimizers) > 1:
            recording.notes.add(
                "Steps count the first optimiser's updates, and a step's loss is that of the "
                "backward passes before it."
            )
        self._losses: list[Tensor] = []
        self._has_stepped, self._recorded_at = False, None

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # A training_step need not call the module's forward.
        if self._recording and self._options["stop"]:
            self._recording.facts.see_batch(pl_module, (batch, batch_idx), {}, "training_step")

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Tensor) -> None:
        if self._recording:
            if self._has_stepped:
                self._losses, self._has_stepped = [], False
                self._recording.forget_backward()
            self._recording.facts.see_loss(loss)
            self._losses.append(loss.detach().float() / self._recording.optimizers.loss_scale(loss.device))

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        # Not later, since a module may clip before on_before_optimizer_step, as a manual one always does.
        is_early = pl_module.automatic_optimization and trainer.fit_loop._should_accumulate()
        if self._recording and not is_early and self._recorded_at != trainer.global_step:
            self._recording.capture()

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        self._has_stepped = True
        is_first = unwrapped(optimizer) is unwrapped(trainer.optimizers[0])
        # L-BFGS comes here after each of a step's evaluations.
        if not (self._recording and is_first) or self._recorded_at == trainer.global_step:
            return
        self._recorded_at, (losses, self._losses) = trainer.global_step, (self._losses, [])
        if not losses:
            self._recording.skip()
            return
        # Lightning has divided each loss by accumulate_grad_batches, also in an epoch's last, shorter step.
        factor = trainer.accumulate_grad_batches / len(losses) if pl_module.automatic_optimization else 1
        self._recording.commit(sum(losses) * factor)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        if self._recording and self._has_stepped:
            self._recording.updated()
            self._recording.forget_backward()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not self._recording or trainer.sanity_checking or not self._recording.steps:
            return
        metrics = trainer.callback_metrics
        names = plainest(loss_columns(metrics, validation=True), like="loss")
        if not names:
            self._recording.notes.add(
                'No validation loss was recorded. Log one with self.log("val_loss", loss).'
            )
            return
        if len(names) > 1:
            self._recording.notes.add(f"Of the validation losses {', '.join(names)}, val_loss is the first.")
        self._recording.log({"val_loss": metrics[names[0]]} | {name: metrics[name] for name in names[1:]})

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self.state_dict()
        self._end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)
