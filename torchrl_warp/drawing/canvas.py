"""What an environment draws on, and what it draws from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from torchrl_warp.drawing.colours import BACKGROUND

Colour = str | tuple[int, int, int]

_OVERSAMPLING = 3  # Pillow does not antialias shapes, so they are drawn large and scaled down


@dataclass(frozen=True)
class Scene:
    """A copy of one row, as NumPy scalars and arrays under the names that its `Reference` uses."""

    state: SimpleNamespace
    params: SimpleNamespace
    tables: SimpleNamespace
    constants: SimpleNamespace
    config: SimpleNamespace
    clock: int
    terminated: bool


class Canvas:
    """A square picture, drawn on in the environment's own units, with y pointing up.

    A point is an (x, y) pair. Colours are names, "#rrggbb" strings or RGB tuples.
    """

    def __init__(self, size: int) -> None:
        self._side = size * _OVERSAMPLING
        # Pillow's work grows with a shape's size, seen or not, and states can blow up.
        self._far = 16 * self._side
        self._image = Image.new("RGB", (self._side, self._side), BACKGROUND)
        self._pen = ImageDraw.Draw(self._image)
        self.look_at((0, 0), 2)

    def look_at(self, centre: ArrayLike, width: float) -> None:
        """Shows the square of this width around `centre` to what is drawn from now on."""
        self._centre, self._scale = np.array(centre, float), self._side / float(width)

    @property
    def pixel(self) -> float:
        """The width of a pixel, in the current units."""
        return _OVERSAMPLING / self._scale

    def circles(
        self, centres: ArrayLike, radius: float, colour: Colour, width: float | None = None
    ) -> None:
        """A disc around one point or each of many; rings if `width` is given."""
        reach = self._length(radius)
        style: dict[str, Any] = {"fill": colour}
        if width is not None:
            style = {"outline": colour, "width": self._stroke(width)}
        for x, y in self._project(centres):
            self._pen.ellipse((x - reach, y - reach, x + reach, y + reach), **style)

    def line(self, points: ArrayLike, width: float, colour: Colour) -> None:
        """A path through the points, with round ends."""
        self._pen.line(self._project(points), colour, self._stroke(width), joint="curve")
        self.circles(np.asarray(points)[[0, -1]], width / 2, colour)

    def polygon(self, corners: ArrayLike, colour: Colour) -> None:
        self._pen.polygon(self._project(corners), colour)

    def rectangle(
        self, corner: ArrayLike, opposite: ArrayLike, colour: Colour, rounding: float = 0
    ) -> None:
        corners = np.array(self._project(corner) + self._project(opposite)).round()
        box = [*corners.min(axis=0), *corners.max(axis=0)]
        self._pen.rounded_rectangle(box, round(self._length(rounding)), colour)

    def caption(self, parts: Sequence[tuple[str, Colour]], *, right: bool = False) -> None:
        """Pieces of text, each in its colour, in a corner of the top tenth of the picture."""
        font, margin = _font(round(0.047 * self._side)), 0.04 * self._side
        x = self._side - margin if right else margin
        for text, colour in reversed(parts) if right else parts:
            self._pen.text((x, 0.068 * self._side), text, colour, font, "rs" if right else "ls")
            x += (font.getlength(text) + margin) * (-1 if right else 1)

    def pixels(self) -> np.ndarray:
        """The picture, as `[size, size, 3]` uint8."""
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _project(self, points: ArrayLike) -> list[tuple[float, float]]:
        offsets = (np.asarray(points, float).reshape(-1, 2) - self._centre) * self._scale
        offsets = np.nan_to_num(offsets, nan=self._far).clip(-self._far, self._far)
        return [(self._side / 2 + x, self._side / 2 - y) for x, y in offsets.tolist()]

    def _length(self, length: float) -> float:
        return min(self._far, float(length) * self._scale)

    def _stroke(self, width: float) -> int:
        return max(round(self._length(width)), 1)


@functools.lru_cache(maxsize=8)
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
