"""What every logger is told about a run that has ended."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from normlab.runs import Run
from normlab.runs.columns import LAYER_DROP
from normlab.runs.summary import Summary

if TYPE_CHECKING:
    from PIL.Image import Image

FINAL = "final"
PROFILE = "depth_profile"
HEAT_MAP = "heat_map/grad_norm"
SCORES = ("val_loss", "val_loss_minus_floor", "learned", "steps_done", "floor_loss", "tokens_per_s")


@dataclass(frozen=True)
class FinalReport:
    summary: Summary
    findings: str
    scores: dict[str, float]
    """Those of SCORES that the run has."""
    profiles: list[dict[str, float]]
    """For each layer, its values by tag."""
    heat_map: "Image | None"

    @classmethod
    def of(cls, run: Run) -> Self:
        from normlab.loggers.heat_map import draw_heat_map

        known: dict[str, Any] = {**run.summary, "learned": run.summary["outcome"] == "learned"}
        if known.get("val_loss") is not None and known.get("floor_loss") is not None:
            known["val_loss_minus_floor"] = known["val_loss"] - known["floor_loss"]
        return cls(
            summary=run.summary,
            findings=", ".join(dict.fromkeys(found["kind"] for found in run.summary["findings"])) or "none",
            scores={key: float(known[key]) for key in SCORES if known.get(key) is not None},
            profiles=_profiles(run),
            heat_map=draw_heat_map(run),
        )


def _profiles(run: Run) -> list[dict[str, float]]:
    curves = {}
    for column in ("grad_norm", "stream_grad_norm", "stream_rms"):
        _, values = run.grid(column)
        if len(values := values[np.isfinite(values).all(axis=1)]):
            with np.errstate(divide="ignore"):
                curves[f"log10_{column}_at_start"] = np.log10(values[0])
                curves[f"log10_{column}_at_end"] = np.log10(values[-1])
    for column in ("lens_loss", *LAYER_DROP):
        if len(values := run.grid(column)[1]):
            curves[column] = values[-1]
    return [
        {f"{PROFILE}/{tag}": float(x) for tag, x in zip(curves, layer, strict=True) if np.isfinite(x)}
        for layer in zip(*curves.values(), strict=True)
    ]
