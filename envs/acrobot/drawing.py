import numpy as np

import torchrl_warp as tw
from torchrl_warp import colours


def draw(canvas: tw.Canvas, scene: tw.Scene) -> None:
    s, p = scene.state, scene.params
    angles = np.array([s.theta1, s.theta1 + s.theta2])
    links = np.array([np.sin(angles), -np.cos(angles)]) * [p.LINK_LENGTH_1, p.LINK_LENGTH_2]
    elbow, tip = links.T.cumsum(axis=0)
    reach = p.LINK_LENGTH_1 + p.LINK_LENGTH_2

    canvas.look_at((0, 0), 2.4 * reach)
    canvas.line([(-reach, reach / 2), (reach, reach / 2)], 0.025, colours.GREEN)
    canvas.line([(0, 0), elbow], 0.18, colours.BLUE)
    canvas.line([elbow, tip], 0.18, colours.GREEN if scene.terminated else colours.BLUE)
    canvas.circles((0, 0), 0.14, colours.MUTED)
    canvas.circles(elbow, 0.14, colours.YELLOW)  # the motor
    canvas.circles(tip, 0.06, colours.WHITE)
