"""Clipping by the global norm, and the guards against spikes. Nothing here waits for the device."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from normlab.config import Config


@dataclass(frozen=True)
class Decision:
    factor: Tensor
    """On the gradient."""
    skip: Tensor | None = None
    record: dict[str, Tensor] = field(default_factory=dict)


class Clipping:
    """Scales the gradient down to `clip`. `state` holds all that a checkpoint must keep."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._limit, self._one = config.clip, torch.ones((), device=device)
        self.state: dict[str, Tensor] = {}

    def __call__(self, loss: Tensor, norm: Tensor) -> Decision:
        return Decision((self._limit / norm).clamp(max=1) if self._limit else self._one)

    def restore(self, saved: dict[str, Tensor]) -> None:
        """A branch that chose another guard starts it afresh."""
        self.state = {key: saved.get(key, value).to(value.device) for key, value in self.state.items()}


class SkipStep(Clipping):
    """Skips a step whose loss or gradient norm stands out from the last ones. OLMo 2, arXiv:2501.00656."""

    WINDOW, LEAST, SIGMAS = 128, 64, 6.0

    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__(config, device)
        self.state = {"window": torch.full((self.WINDOW, 2), math.nan, device=device)}

    def __call__(self, loss: Tensor, norm: Tensor) -> Decision:
        window, now = self.state["window"], torch.stack([loss, norm])
        held, mean = window[:, 0].isfinite().sum(), window.nanmean(0)
        std = ((window - mean).square().nansum(0) / (held - 1)).sqrt()
        finite = now.isfinite().all()
        skip = ((held + 1 >= self.LEAST) & (now - mean > self.SIGMAS * std).any()) | ~finite
        # A NaN stays out of the window, where it would spoil the next 128 decisions.
        self.state = {"window": torch.cat([window[1:], now[None]]).where(finite, window)}
        return Decision(super().__call__(loss, norm).factor, skip, {"spike_skipped": skip.float()})


class ZClip(Clipping):
    """Clips a norm that stands out from its running mean, the harder the more. Kumar et al. 2025, arXiv:2504.02507."""

    WARMUP, DECAY, THRESHOLD, EPS = 25, 0.97, 2.5, 1e-6

    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__(config, device)
        self.state = {"count_mean_variance": torch.zeros(3, device=device)}

    def __call__(self, loss: Tensor, norm: Tensor) -> Decision:
        count, mean, variance = before = self.state["count_mean_variance"]
        warm, std = count >= self.WARMUP, variance.sqrt()
        z = (norm - mean) / (std + self.EPS)
        kept = torch.where(warm & (z > self.THRESHOLD), mean + self.THRESHOLD**2 * std / z, norm)
        # The first norms give a plain mean and variance, by Welford's update; the later ones moving averages.
        share = torch.where(warm, 1 - self.DECAY, 1 / (count + 1))
        new_mean = mean + share * (kept - mean)
        square = (kept - new_mean) * (kept - torch.where(warm, new_mean, mean))
        after = torch.stack([count + 1, new_mean, variance + share * (square - variance)])
        self.state = {"count_mean_variance": after.where(norm.isfinite() & after.isfinite().all(), before)}
        factor = torch.where(norm.isfinite() & (kept < norm), kept / norm, 1.0)
        return Decision(
            torch.minimum(factor, super().__call__(loss, norm).factor), None, {"zclip_factor": factor}
        )


GUARDS = {"none": Clipping, "skip": SkipStep, "zclip": ZClip}
