"""How often verdicts in a set-up agreed with published results. scripts/agreement/publish.py writes the figures."""

import json
from importlib.resources import files
from typing import Any

from normlab.ablations.trials import FRUGAL, Side, config_of
from normlab.config.keys import recorded_by

# They do not decide whether a set-up is the one that was measured.
_APART = ("size", "lr", "seed", "data", "probe", "eval", "mask_rate")


def measured() -> dict[str, Any] | None:
    """None until a proxy has been chosen, and scored on pairs that had no part in the choice."""
    proxy: dict[str, Any] | None = json.loads((files(__package__) / "agreement.json").read_bytes())["proxy"]
    return proxy


def same_set_up(one: Side, other: Side) -> bool:
    ours, theirs = (recorded_by(config_of((*FRUGAL, *side)).flat()) for side in (one, other))
    return all(key.startswith(_APART) for key in ours | theirs if ours.get(key) != theirs.get(key))


def quote(baseline: Side, verdict: str) -> str:
    proxy = measured()
    if proxy is None or not same_set_up(baseline, tuple(proxy["settings"])):
        return "How often verdicts in this set-up agree with published results has not been measured."
    held_out, both = proxy["held_out"], proxy["all"]
    sentences = [
        f"On {held_out['decided']} held-out pairs that were published at 60M parameters or more, this set-up had the "
        f"right sign for {held_out['right']}, where saying that the new method wins gets {held_out['guessed']}.",
        f"With the pairs that chose the set-up, it had {both['right']} of {both['decided']}.",
    ]
    if verdict in both["verdicts"]:
        agreed, held = ("{} of {}".format(*one["verdicts"][verdict]) for one in (both, held_out))
        sentences += [f"Where it found a change {verdict}, the papers agreed in {agreed} ({held} held out)."]
    sentences += [
        f"Its ranking of placements has a correlation of {held_out['correlation']:.2f} with theirs, held out.",
        "All this was measured on English books.",
    ]
    return " ".join(sentences)
