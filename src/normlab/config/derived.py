"""Settings that follow from others: the values of `auto`, and what an init or a kind of decay brings along."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from normlab.config.meaning import Settings
from normlab.config.schema import MASKED_OBJECTIVES, NORMAL_INITS

# Up to this length a sequence is a toy's, and the model needs help to start using context.
_SHORT = 64
_PAPERS_STD = 0.02

_COMPANIONS: dict[str, tuple[Any, dict[str, Any]]] = {
    # Radford et al. 2019.
    "init=gpt2": ("gpt2", {"embedding_std": "auto"}),
    # Huang et al. 2020: the init takes the place of both.
    "init=t_fixup": ("t_fixup", {"norm": "none", "warmup": 0}),
    # Wortsman et al. 2023, arXiv:2309.14322. It is a share of the weights, not a factor on the rate.
    "independent_decay=true": (True, {"weight_decay": 1e-4}),
}


def companions(settings: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    """The settings among these whose paper prescribes others, each with those others."""
    for setting, (value, prescribed) in _COMPANIONS.items():
        if settings.get(setting.partition("=")[0]) == value:
            yield setting, prescribed


def _heads(settings: Settings) -> int:
    """Heads of 64 features, as in BERT and GPT-2, or the next larger that RoPE can split into pairs."""
    width = int(settings["width"])
    return next((heads for heads in range(width // 64, 2, -1) if width % (2 * heads) == 0), 2)


def _shrunk_from(width: int, settings: Settings) -> float:
    """sqrt(width / the model's). A parametrisation with a base width does the scaling from there itself."""
    return math.sqrt(width / settings.get("parametrization.base_width", settings["width"]))


def _std(settings: Settings) -> float:
    """The papers' std is for widths from 768 up. This keeps the gain of a narrower matrix."""
    return float(f"{_PAPERS_STD * max(1, _shrunk_from(768, settings)):.2g}")


# In the order in which they are worked out. Where one has no effect it is constant, and so tells no runs apart.
RULES: dict[str, Callable[[Settings], float]] = {
    "heads": _heads,
    "rope_base": lambda s: 10_000 if s["seq_len"] > _SHORT and s["positions"] == "rope" else 10,
    "mask_rate": lambda s: 0.15 if s["seq_len"] > _SHORT and s["objective"] in MASKED_OBJECTIVES else 0.25,
    "eval.tokens": lambda s: max(16_384, 256 * s["seq_len"]),
    "data.max_tokens": lambda s: 100_000_000,
    "init_std": lambda s: _std(s) if s["init"] in NORMAL_INITS else _PAPERS_STD,
    "embedding_std": lambda s: s["init_std"] if s["init"] in NORMAL_INITS else _std(s),
    # For AdamW, and times the optimiser's factor. At width 768 this is GPT-2's usual 6e-4.
    "lr": lambda s: float(f"{2e-3 * min(1, _shrunk_from(64, s)):.2g}"),
}
