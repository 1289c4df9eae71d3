"""The thresholds behind outcomes and findings."""

from typing import Annotated

from pydantic import Field

from normlab.config.meaning import Meaning
from normlab.config.section import Count, Positive, Section

Factor = Annotated[float, Field(gt=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
_STOPS = Meaning(decides="stop")


class Thresholds(Section):
    margin: Annotated[Positive, _STOPS] = Field(
        0.25, description="Nats under the floor that count as learned."
    )
    min_steps: Count = Field(150, description="A shorter run that has not learned is undecided, not stalled.")
    blow_up: Annotated[Factor, _STOPS] = Field(
        2.0, description="A loss this many times the first loss has blown up."
    )
    patience: Annotated[Count, _STOPS] = Field(
        5, description="Steps that a state must last to become a finding."
    )
    vanishing: Factor = Field(
        1e3, description="A gradient this many times under a later layer's has vanished."
    )
    exploding: Factor = Field(1e3, description="A stream or gradient this many times its start has exploded.")
    jump: Factor = Field(4.0, description="Growth by this factor between two records is a sudden jump.")
    spike_sigmas: Positive = Field(
        7.0, description="Standard deviations over the recent mean that make a spike."
    )
    spike_window: Annotated[int, Field(ge=5, le=1000)] = Field(
        30, description="Steps before a spike that give its mean and standard deviation."
    )
    token_similarity: Fraction = Field(0.995, description="Tokens more alike than this have collapsed.")
    attention_entropy: Fraction = Field(
        0.05, description="Attention with less relative entropy has collapsed."
    )
    attention_logit: Positive = Field(1e3, description="An attention logit above this has grown too far.")
    log_z_drift: Positive = Field(
        20.0, description="Output logits whose mean ln Z moves this far have drifted."
    )
    idle_angle: Fraction = Field(0.01, description="A layer that turns its tokens by less, over pi, is idle.")
    idle_loss: Positive = Field(0.002, description="A layer is idle only if dropping it costs fewer nats.")
    dead_ratio: Annotated[Factor, _STOPS] = Field(
        1e4, description="A dead run's first layer is this far under its last."
    )
    dead_after: Annotated[Fraction, _STOPS] = Field(
        0.2, description="No run is called dead before this share of the steps."
    )
