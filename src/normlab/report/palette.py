"""One colour for each method, the same on every page and in every figure.

The first fifteen come from Okabe and Ito's (2008) and Paul Tol's palettes for colour-blind readers. No palette
keeps so many apart for everyone, so figures with more than eight also vary the dash.
"""

import colorsys
import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from normlab.config.schema import METHOD_GROUPS
from normlab.runs.grids import HEAT

INK = "#1c2430"
# By how many of a cell's runs learned.
SURVIVAL = {"none": "#f3b79b", "some": "#fdebc3", "all": "#b7d9f0", "unjudged": "#eceef1"}
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#000000"),
    *("#882255", "#999933", "#888888", "#aa4499", "#117733", "#661100", "#44aa99"),
    *("#bb7755", "#554400", "#9999ff", "#005555", "#554466", "#ee6677", "#774444", "#99aa77"),
)
# For a user's own methods: more saturated than any above, and as far from them in CIELAB as could be found.
OWN_COLOURS = ("#ff00ee", "#00bb00", "#7722ff", "#ff0044")
_METHODS = {
    "placement": "pre post deep ngpt sandwich olmo2 subln rezero layerscale admin resi_dual mixln lnscale "
    "keel hyper mhc attnres denseformer hybridnorm spannorm siamesenorm prores gpas",
    "norm": "layernorm none rmsnorm batchnorm groupnorm prepbn dyt scalenorm derf layernorm_std",
    "shortcut": "identity none scaled gated projection dropout",
    "attention": "standard realformer",
    "ffn": "dense moe",
    "optimizer": "adamw muon sgd lion adafactor radam",
    "parametrization": "standard mup depth_mup completep stream_aware stream_rates",
    "recipe": "classic modern stable llama",
}
METHOD_KEYS = tuple(dict.fromkeys([*_METHODS, *METHOD_GROUPS]))
# Under this luminance a line has a contrast of less than 3 to 1 with the dark theme's background.
_TOO_DARK = 0.13


def colours_of(key: str, values: Sequence[str], own: Collection[str] = ()) -> dict[str, str]:
    """Colours for the values of one setting. Numbers, which must be in order, go from dark to light.

    A method that is not listed here, or is named in `own`, gets a colour that no listed method has.
    """
    if key not in _METHODS and len(values) > 1 and all(map(_is_number, values)):
        return dict(zip(values, _ramp(len(values)), strict=True))
    known = dict(
        zip(_METHODS.get(key, "").split(), itertools.chain(COLOURS, _further_colours()), strict=False)
    )
    colours = {value: known[value] for value in values if value in known and value not in own}
    taken, further = {*known.values()}, _further_colours()
    for value in (value for value in values if value not in colours):
        # A user's own method keeps its colour from page to page, unless another on the page has it.
        start = zlib.crc32(value.encode(errors="replace")) % len(OWN_COLOURS)
        first = (*OWN_COLOURS[start:], *OWN_COLOURS[:start]) if known else COLOURS
        colours[value] = next(colour for colour in itertools.chain(first, further) if colour not in taken)
        taken.add(colours[value])
    return colours


def _further_colours() -> Iterator[str]:
    """Without end. Steps of the golden angle keep each hue far from the ones before it."""
    for turn in itertools.count():
        rgb = colorsys.hls_to_rgb(turn * 0.381966 % 1, 0.3 + 0.25 * (turn * 0.754878 % 1), 0.75)
        yield _hex(255 * np.array(rgb))


def on_dark(colour: str) -> str:
    """The colour for the dark theme: one that is too dark keeps its hue and has its lightness mirrored."""
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    if rgb**2.2 @ [0.2126, 0.7152, 0.0722] >= _TOO_DARK:
        return colour
    hue, lightness, saturation = colorsys.rgb_to_hls(*rgb)
    return _hex(255 * np.array(colorsys.hls_to_rgb(hue, max(1 - lightness, 0.7), saturation)))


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
    return [_hex(row) for row in mixed]


def _hex(rgb: Sequence[float] | np.ndarray) -> str:
    return "#" + bytes(round(channel) for channel in rgb).hex()
