"""What went wrong in which layers, and when. Each rule reads numbers only, never a method's name."""

import numpy as np

from normlab.analysis import rules_flow, rules_state
from normlab.analysis.record import Record
from normlab.analysis.signs import Finding, Sign

# In the order of cause and effect within one step: the forward pass, the backward pass, the whole run.
_RULES = (
    rules_flow.exploding,
    rules_state.logit_growth,
    rules_state.attention_collapse,
    rules_state.token_collapse,
    rules_flow.spike,
    rules_flow.non_finite,
    rules_flow.vanishing,
    rules_state.idle_layers,
)


def signs(record: Record) -> list[Sign]:
    """Every sign of trouble, in the order in which they showed."""
    with np.errstate(all="ignore"):
        found = [sign for rule in _RULES if record.last for sign in rule(record)]
    return sorted(found, key=lambda sign: sign.step)


def find_all(record: Record) -> list[Finding]:
    """One finding of each kind that showed, with its first step."""
    first: dict[str, Sign] = {}
    for sign in signs(record):
        first.setdefault(sign.kind, sign)
    return [Finding(sign.kind, sign.step, sign.layers, sign.evidence) for sign in first.values()]
