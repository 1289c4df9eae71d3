"""Paint the gradient's grid for the loggers. Pillow does it, since matplotlib would add a second to every run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from normlab.runs import Run
from normlab.runs.grids import HEAT, NOT_FINITE, ZERO, grid, measured

_WIDTH, _HEIGHT = 480, 336
_LEFT, _TOP, _RIGHT, _BOTTOM = 76, 52, 144, 44
# Loggers show the picture at half its size, so cells and letters are large.
_CELL, _LETTERS = 3, 26


def draw_heat_map(run: Run) -> Image.Image | None:
    if not (found := grid("grad_norm", *measured(run, "grad_norm"), _WIDTH // _CELL)):
        return None
    first, last = found.steps[[0, -1]]
    columns = np.searchsorted(found.ends, np.linspace(first - 1, last, _WIDTH + 1)[1:])
    cells = found.by_layer(_HEIGHT // _CELL, log=True)[1][::-1, columns]
    positive = cells[np.isfinite(cells) & (cells > 0)]
    low, high = (positive.min(), positive.max()) if positive.size else (1.0, 1.0)

    page = Image.new("RGB", (_LEFT + _WIDTH + _RIGHT, _TOP + _HEIGHT + _BOTTOM), "white")
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    page.paste(_paint(cells, low, high, _WIDTH), (_LEFT, _TOP))
    page.paste(_paint(np.geomspace([high], [low], _HEIGHT), low, high, 16), (right + 12, _TOP))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(_LETTERS)
    for x, y, anchor, text in [
        (_LEFT, _TOP - 16, "ls", "Block gradient norm (grey: 0; red: not finite)"),
        (_LEFT - 8, _TOP, "rt", found.values.shape[1] - 1),
        (_LEFT - 8, _TOP + _HEIGHT // 2, "rm", "layer"),
        (_LEFT - 8, bottom, "rs", 0),
        (_LEFT, bottom + 10, "lt", first),
        (_LEFT + _WIDTH // 2, bottom + 10, "mt", "step"),
        (right, bottom + 10, "rt", last),
        (right + 34, _TOP, "lt", f"{high:.1e}"),
        (right + 34, _TOP + _HEIGHT // 2, "lm", f"{np.sqrt(low) * np.sqrt(high):.1e}"),
        (right + 34, bottom, "ls", f"{low:.1e}"),
    ]:
        draw.text((x, y), str(text), "black", font, anchor)
    return page


def _paint(cells: NDArray[Any], low: float, high: float, width: int) -> Image.Image:
    anchors = np.array([ImageColor.getrgb(colour) for colour in HEAT])
    levels, places = np.log(np.clip(cells, low, high)), np.linspace(np.log(low), np.log(high), len(HEAT))
    pixels = np.stack([np.interp(levels, places, channel) for channel in anchors.T], axis=-1)
    pixels[cells == 0], pixels[~np.isfinite(cells)] = map(ImageColor.getrgb, (ZERO, NOT_FINITE))
    return Image.fromarray(pixels.astype(np.uint8)).resize((width, _HEIGHT), Image.Resampling.NEAREST)
