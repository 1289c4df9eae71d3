"""Try a schedule before training, which would first call it only after the warm-up."""

import math

from normlab.config import Config
from normlab.errors import ConfigError
from normlab.optim.schedules import learning_rate

_STEPS_TRIED = 200


def check_schedule(config: Config) -> None:
    schedule, first = config.schedule, config.warmup_steps + 1
    label = f"schedule={schedule.name} (_target_ {schedule.target})"
    steps = range(first, config.steps + 1)
    for step in (*steps[:: 1 + len(steps) // _STEPS_TRIED], *steps[-1:]):
        try:
            rate = learning_rate(config, step)
        except Exception as error:  # It is the user's code.
            raise ConfigError(
                f"{label} fails at step {step}: {type(error).__name__}: {error}. It must name a function of "
                "(step, warmup, steps) and the YAML's parameters, which returns the share of lr."
            ) from error
        if not 0 <= rate < math.inf:
            raise ConfigError(
                f"{label} gives the rate {rate:g} at step {step}. A rate is finite, and 0 or more."
            )
