"""How both games of tag look: red taggers, blue runners, and a yellow burst for each tag."""

import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

_BURST = np.exp(2j * np.pi * np.arange(16) / 16) * np.tile([1, 0.55], 8)


def draw_arena(canvas: tw.Canvas, low: float, high: float, taggers: int, runners: int) -> None:
    """Frames the square from `low` to `high`, below a legend that counts the players."""
    side, middle = high - low, (low + high) / 2
    canvas.look_at((middle, middle + 0.035 * side), 1.16 * side)
    canvas.rectangle((low, low), (high, high), colours.SURFACE, rounding=0.01 * side)
    canvas.caption(
        [(_counted(taggers, "tagger"), colours.RED), (_counted(runners, "runner"), colours.BLUE)]
    )


def draw_tags(canvas: tw.Canvas, places: np.ndarray, radius: float) -> None:
    stamp(canvas, _BURST * radius, places, colours.YELLOW)


def stamp(canvas: tw.Canvas, outlines: np.ndarray, places: np.ndarray, colour: str) -> None:
    """Draws an outline, or one of several, at each place. Its corners are given as x + iy."""
    for corners in places[:, None] + np.stack([outlines.real, outlines.imag], axis=-1):
        canvas.polygon(corners, colour)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
