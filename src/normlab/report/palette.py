"""One colour for each method, the same on every page and in every figure.

The colours come from Okabe and Ito's (2008) and Paul Tol's palettes for colour-blind readers. No palette
keeps fifteen apart for everyone, so figures with more than eight also vary the dash.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from normlab.loggers.colours import HEAT, NOT_FINITE

__all__ = ["COLOURS", "HEAT", "INK", "NOT_FINITE", "SURVIVAL", "colour_of", "colours_of"]

INK = "#1c2430"
# None, some and all of a cell's runs learned.
SURVIVAL = ("#f3b79b", "#fdebc3", "#b7d9f0")
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#000000"),
    *("#882255", "#999933", "#888888", "#aa4499", "#117733", "#661100", "#44aa99"),
)
_METHODS = {
    "placement": "pre post deep ngpt sandwich olmo2 subln rezero layerscale admin resi_dual mixln lnscale "
    "keel hyper",
    "norm": "layernorm none rmsnorm batchnorm groupnorm prepbn dyt scalenorm derf layernorm_std",
    "shortcut": "identity none scaled gated projection dropout",
    "attention": "standard realformer",
}


def colour_of(key: str, value: str) -> str:
    """For example `colour_of("placement", "post")`."""
    return colours_of(key, [value])[value]


def colours_of(key: str, values: Sequence[str]) -> dict[str, str]:
    """Colours for the values of one setting. Numbers, which must be in order, go from dark to light."""
    if key not in _METHODS and len(values) > 1 and all(map(_is_number, values)):
        return dict(zip(values, _ramp(len(values)), strict=True))
    known = dict(zip(_METHODS.get(key, "").split(), COLOURS, strict=False))
    colours = {value: known[value] for value in values if value in known}
    for value in (value for value in values if value not in known):
        # A user's own method keeps its colour from page to page, unless another on the page has it.
        start = 3 + zlib.crc32(value.encode(errors="replace")) % 5 if known else 0
        free = [colour for colour in COLOURS[start:] + COLOURS[:start] if colour not in colours.values()]
        colours[value] = free[0] if free else COLOURS[len(colours) % len(COLOURS)]
    return colours


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _ramp(count: int) -> list[str]:
    # The ramp's yellow end is too pale for a line.
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in HEAT[:-2]])
    places = np.linspace(0, len(stops) - 1, count)
    mixed = np.stack([np.interp(places, range(len(stops)), channel) for channel in stops.T], axis=1)
    return ["#" + bytes(row).hex() for row in mixed.round().astype(np.uint8)]
