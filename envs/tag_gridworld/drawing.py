import numpy as np

from torchrl_warp.canvas import BLUE, OUTLINE, RED, Canvas, Scene
from torchrl_warp.envs.arena import draw_arena, draw_tags, stamp

DIAMOND = np.array([1, 1j, -1, -1j])


def draw(canvas: Canvas, scene: Scene) -> None:
    cells = np.stack([scene.state.x, scene.state.y], axis=1)
    taggers, runner = cells[:-1], cells[-1:]
    low, high = -0.5, scene.tables.grid_length + 0.5
    draw_arena(canvas, low, high, len(taggers), 1)
    if canvas.pixel < 0.2:  # finer lines would only tint the floor
        for border in np.arange(low + 1, high):
            canvas.line([(border, low), (border, high)], 0.7 * canvas.pixel, OUTLINE)
            canvas.line([(low, border), (high, border)], 0.7 * canvas.pixel, OUTLINE)

    radius = max(0.42, 2.5 * canvas.pixel)
    stamp(canvas, DIAMOND * radius, np.unique(taggers, axis=0), RED)
    runner_radius = max(0.32, 4 * canvas.pixel)
    if scene.terminated and (taggers == runner).all(axis=1).any():
        draw_tags(canvas, runner, 2.8 * runner_radius)
        stamp(canvas, DIAMOND * 1.4 * runner_radius, runner, RED)
        runner_radius *= 0.6
    canvas.circles(runner, runner_radius, BLUE)
