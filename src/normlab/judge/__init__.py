"""One run: its outcome, findings and explanation. Needs no torch, so any stored run can be judged again."""

from normlab.judge.collapse import collapsed
from normlab.judge.explanation import Event, Explanation, explain
from normlab.judge.formatting import name_layers
from normlab.judge.outcome import OUTCOMES, Verdict, blew_up, has_blown_up, is_dead, judge
from normlab.judge.suggestions import Suggestion
from normlab.judge.symptoms import Finding

__all__ = [
    "OUTCOMES",
    "Event",
    "Explanation",
    "Finding",
    "Suggestion",
    "Verdict",
    "blew_up",
    "collapsed",
    "explain",
    "has_blown_up",
    "is_dead",
    "judge",
    "name_layers",
]
