import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours
from torchrl_warp.envs.arena import draw_arena, draw_tags, stamp

DIAMOND = np.array([1, 1j, -1, -1j])

# Each digit is one stroke through the corners of a figure 8, which are numbered in reading order.
CORNERS = np.array([(x, y) for y in (1, 0, -1) for x in (-0.5, 0.5)])
DIGITS = (
    *("01540", "15", "013245", "0132354", "02315"),
    *("102354", "104532", "015", "0154023", "320154"),
)


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    cells = np.stack([scene.state.x, scene.state.y], axis=1)
    taggers, runner = cells[:-1], cells[-1:]
    low, high = -0.5, scene.tables.grid_length + 0.5
    draw_arena(canvas, low, high, len(taggers), 1)
    if canvas.pixel < 0.2:  # finer lines would only tint the floor
        for border in np.arange(low + 1, high):
            canvas.line([(border, low), (border, high)], 0.7 * canvas.pixel, colours.OUTLINE)
            canvas.line([(low, border), (high, border)], 0.7 * canvas.pixel, colours.OUTLINE)

    radius = max(0.42, 2.5 * canvas.pixel)
    places, counts = np.unique(taggers, axis=0, return_counts=True)
    stamp(canvas, DIAMOND * radius, places, colours.RED)
    if radius > 5 * canvas.pixel:  # smaller digits could not be read
        for place, count in zip(places[counts > 1], counts[counts > 1], strict=True):
            draw_count(canvas, count, place, radius)
    runner_radius = max(0.32, 4 * canvas.pixel)
    if scene.terminated and (taggers == runner).all(axis=1).any():
        draw_tags(canvas, runner, 2.8 * runner_radius)
        stamp(canvas, DIAMOND * 1.4 * runner_radius, runner, colours.RED)
        runner_radius *= 0.6
    canvas.circles(runner, runner_radius, colours.BLUE)


def draw_count(canvas: tw.Canvas, count: int, centre: np.ndarray, radius: float) -> None:
    """Writes `count` small enough to fit a diamond of that radius."""
    digits = str(count)
    scale = radius / (1.6 + 0.6 * len(digits))
    for index, digit in enumerate(digits):
        stroke = CORNERS[[int(corner) for corner in DIGITS[int(digit)]]]
        stroke[:, 0] += 1.6 * (index - (len(digits) - 1) / 2) - (0.5 if digit == "1" else 0)
        canvas.line(centre + scale * stroke, 0.35 * scale, colours.BACKGROUND)
