import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours

GROUND = -0.38


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    x, theta = scene.state.x, scene.state.theta
    edge, pole = scene.params.x_threshold, 2 * scene.params.length
    width = 2 * max(edge, pole) + 0.8
    canvas.look_at((0, pole / 2), width)
    canvas.rectangle((-width, -width), (width, GROUND), colours.SURFACE)
    canvas.line([(-edge, GROUND), (edge, GROUND)], 0.04, colours.OUTLINE)
    for end in (-edge, edge):
        canvas.line([(end, GROUND), (end, GROUND + 0.25)], 0.05, colours.RED)

    canvas.rectangle((x - 0.38, -0.27), (x + 0.38, 0.05), colours.BLUE, rounding=0.07)
    canvas.circles([(x - 0.22, GROUND + 0.11), (x + 0.22, GROUND + 0.11)], 0.1, colours.MUTED)
    tip = x + pole * np.sin(theta), pole * np.cos(theta)
    canvas.line([(x, 0), tip], 0.1, colours.RED if scene.terminated else colours.YELLOW)
    canvas.circles((x, 0), 0.075, colours.WHITE)
