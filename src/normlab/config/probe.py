"""How often and on how much text the layers are measured."""

from typing import Annotated, Literal

from normlab.config.meaning import Meaning
from normlab.config.section import Count, Section, Whole

# A deep Post-LN stack can collapse within twenty steps.
_EARLY_STEPS = (5, 10, 20)
PROBED = Meaning(void=lambda s: s["probe.every"] == 0 and "probe.every=0 turns the probes off")


class ProbeConfig(Section):
    every: Whole
    """Steps between records of the cheap per-layer columns; 0 turns all probes off."""
    detail_every: Annotated[Count, PROBED] = 50
    """Steps between records of the columns that need a pass of their own."""
    tokens: Annotated[Count | Literal["auto"], PROBED] = "auto"
    """Validation text for the model update, the logit lens and layer drop."""
    drop_layers: Annotated[Whole, PROBED] = 48
    """How many evenly spaced layers are dropped in turn at the end, at most."""

    def layers_due(self, step: int, last: int | None = None) -> bool:
        return self.every > 0 and (step in (1, last) or step % self.every == 0)

    def details_due(self, step: int, last: int | None = None) -> bool:
        """A detail step that falls between two per-layer records waits for the next one."""
        if not self.layers_due(step, last):
            return False
        previous = step - self.every
        return (
            step in (1, last)
            or previous // self.detail_every < step // self.detail_every
            or any(previous < early <= step for early in _EARLY_STEPS)
        )
