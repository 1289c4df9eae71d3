"""What went wrong in which layers, and when. Each rule reads numbers only, never a method's name.

The same rules judge a run and another tool's log: one on layers finds nothing where its columns are missing.
"""

import numpy as np

from normlab.judge import rules_flow, rules_foreign, rules_state
from normlab.judge.overfitting import overfitting
from normlab.judge.record import Record
from normlab.judge.symptoms import Finding, Symptom

# In the order of cause and effect within one step: the forward pass, the backward pass, the whole run.
_RULES = (
    rules_foreign.faults,
    rules_flow.exploding,
    rules_state.logit_growth,
    rules_state.attention_collapse,
    rules_state.token_collapse,
    rules_flow.spike,
    rules_flow.non_finite,
    rules_flow.vanishing,
    rules_state.idle_layers,
    rules_state.router_collapse,
    overfitting,
)


def symptoms(record: Record) -> list[Symptom]:
    """Every symptom of trouble, in the order in which they showed."""
    with np.errstate(all="ignore"):
        found = [symptom for rule in _RULES if len(record.steps) for symptom in rule(record)]
    return sorted(found, key=lambda symptom: symptom.step)


def find_all(record: Record) -> list[Finding]:
    """One finding of each kind that showed, with its first step."""
    first: dict[str, Symptom] = {}
    for symptom in symptoms(record):
        first.setdefault(symptom.kind, symptom)
    return [
        Finding(symptom.kind, symptom.step, symptom.layers, symptom.evidence) for symptom in first.values()
    ]
