import numpy as np
from numpy.typing import ArrayLike

import torchrl_warp as tw
from torchrl_warp import colours

# The outline of the car and its wheels, as x + iy above the point of contact.
BODY = np.array([-11 + 3j, -11 + 9j, -7 + 14j, 2 + 14j, 6 + 9j, 11 + 8j, 11 + 3j]) / 100
WHEELS = np.array([-6 + 3j, 6 + 3j]) / 100


def on_track(x: ArrayLike) -> np.ndarray:
    return np.stack([x, 0.45 * np.sin(3 * np.asarray(x))], axis=-1)


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    p, position = scene.params, scene.state.position
    middle, width = (p.min_position + p.max_position) / 2, p.max_position - p.min_position + 0.3
    canvas.look_at((middle, 0.1), max(width, 1.6))
    hills = on_track(middle + np.linspace(-1, 1, 200) * max(width, 1))
    canvas.polygon([*hills, (hills[-1, 0], -width - 1), (hills[0, 0], -width - 1)], colours.SURFACE)
    canvas.line(on_track(np.linspace(p.min_position, p.max_position, 100)), 0.012, colours.MUTED)

    goal = on_track(p.goal_position)
    canvas.polygon(goal + np.array([(0, 0.26), (0.14, 0.21), (0, 0.16)]), colours.GREEN)
    canvas.line(goal + np.array([(0, 0), (0, 0.26)]), 0.012, colours.WHITE)

    tilt = np.exp(1j * np.arctan(1.35 * np.cos(3 * float(position))))
    body, wheels = (on_track(position) + (p * tilt)[:, None].view(float) for p in (BODY, WHEELS))
    canvas.polygon(body, colours.GREEN if scene.terminated else colours.BLUE)
    canvas.circles(wheels, 0.03, colours.WHITE)
