import math

import numpy as np

import torchrl_warp as tw

from .drawing import draw
from .reference import AcrobotReference


class Acrobot(tw.Env):
    """Gymnasium's Acrobot-v1: swing the tip of two hanging links up with a motor between them."""

    header = "acrobot.h"
    reference = AcrobotReference
    drawing = staticmethod(draw)
    default_episode_length = 500

    g = tw.Parameter(9.8)
    dt = tw.Parameter(0.2, positive=True)
    LINK_LENGTH_1 = tw.Parameter(1.0, positive=True)
    LINK_LENGTH_2 = tw.Parameter(1.0, positive=True)  # as in Gymnasium, only the picture uses it
    LINK_MASS_1 = tw.Parameter(1.0, positive=True)
    LINK_MASS_2 = tw.Parameter(1.0, positive=True)
    LINK_COM_POS_1 = tw.Parameter(0.5, low=0)
    LINK_COM_POS_2 = tw.Parameter(0.5, low=0)
    LINK_MOI = tw.Parameter(1.0, positive=True)
    MAX_VEL_1 = tw.Parameter(4 * math.pi, positive=True)
    MAX_VEL_2 = tw.Parameter(9 * math.pi, positive=True)
    torque_noise_max = tw.Parameter(0.0, low=0)

    def declare(self) -> tw.Declaration:
        return tw.Declaration(
            state={name: tw.Field() for name in ("theta1", "theta2", "theta1_dot", "theta2_dot")},
            observation=tw.Field(6),
            action=tw.Discrete(3),
        )

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        high = np.array([1, 1, 1, 1, self.MAX_VEL_1.max().item(), self.MAX_VEL_2.max().item()])
        return -high, high
