import numpy as np

import torchrl_warp as tw

from .drawing import draw
from .reference import PendulumReference


class Pendulum(tw.Env):
    """Gymnasium's Pendulum-v1: swing a rod upright with a weak motor."""

    header = "pendulum.h"
    reference = PendulumReference
    drawing = staticmethod(draw)
    default_episode_length = 200

    g = tw.Parameter(10.0)
    m = tw.Parameter(1.0, positive=True)
    l = tw.Parameter(1.0, positive=True)  # noqa: E741 (Gymnasium's name)
    dt = tw.Parameter(0.05, positive=True)
    max_speed = tw.Parameter(8.0, positive=True)
    max_torque = tw.Parameter(2.0, low=0, high=2)  # within the action spec

    def declare(self) -> tw.Declaration:
        return tw.Declaration(
            state={"theta": tw.Field(), "theta_dot": tw.Field()},
            observation=tw.Field(3),
            action=tw.Continuous(-2, 2),
        )

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        high = np.array([1, 1, self.max_speed.max().item()])
        return -high, high
