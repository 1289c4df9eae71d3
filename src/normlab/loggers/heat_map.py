"""The gradient heat map that loggers show, drawn with Pillow: matplotlib would add 0.6 s to every run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from normlab.loggers.colours import HEAT, NOT_FINITE
from normlab.loggers.thinning import representatives

_WIDTH, _HEIGHT = 480, 336
_LEFT, _TOP, _RIGHT, _BOTTOM = 76, 52, 144, 44
# Loggers show the picture at half its size, so cells and letters are large.
_CELL, _LETTERS = 3, 26


def draw_heat_map(steps: NDArray[np.int64], gradients: NDArray[Any]) -> Image.Image:
    depth = gradients.shape[1]
    cells = _fit(_fit(gradients, _WIDTH // _CELL).T, _HEIGHT // _CELL)[::-1]
    positive = cells[np.isfinite(cells) & (cells > 0)]
    low, high = (positive.min(), positive.max()) if positive.size else (1.0, 1.0)
    shares = np.log(np.clip(cells, low, high) / low) / (np.log(high / low) or 1.0)

    page = Image.new("RGB", (_LEFT + _WIDTH + _RIGHT, _TOP + _HEIGHT + _BOTTOM), "white")
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    page.paste(_paint(np.where(np.isfinite(cells), shares, np.nan), _WIDTH), (_LEFT, _TOP))
    page.paste(_paint(np.linspace(1, 0, _HEIGHT)[:, None], 16), (right + 12, _TOP))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(_LETTERS)
    for x, y, anchor, text in [
        (_LEFT, _TOP - 16, "ls", "Block gradient norm (log scale; red: not finite)"),
        (_LEFT - 8, _TOP, "rt", depth - 1),
        (_LEFT - 8, _TOP + _HEIGHT // 2, "rm", "layer"),
        (_LEFT - 8, bottom, "rs", 0),
        (_LEFT, bottom + 10, "lt", steps[0]),
        (_LEFT + _WIDTH // 2, bottom + 10, "mt", "step"),
        (right, bottom + 10, "rt", steps[-1]),
        (right + 34, _TOP, "lt", f"{high:.1e}"),
        (right + 34, _TOP + _HEIGHT // 2, "lm", f"{np.sqrt(low) * np.sqrt(high):.1e}"),
        (right + 34, bottom, "ls", f"{low:.1e}"),
    ]:
        draw.text((x, y), str(text), "black", font, anchor)
    return page


def _fit(rows: NDArray[Any], cells: int) -> NDArray[Any]:
    return rows[representatives(rows, np.unique(np.arange(cells) * len(rows) // cells), log=True)]


def _paint(shares: NDArray[Any], width: int) -> Image.Image:
    anchors = np.array([ImageColor.getrgb(colour) for colour in HEAT])
    places = np.linspace(0, 1, len(anchors))
    pixels = np.stack([np.interp(shares, places, channel) for channel in anchors.T], axis=-1)
    pixels[np.isnan(shares)] = ImageColor.getrgb(NOT_FINITE)
    return Image.fromarray(pixels.astype(np.uint8)).resize((width, _HEIGHT), Image.Resampling.NEAREST)
