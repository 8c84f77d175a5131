import math

from torchrl_warp.core.declaration import Declaration, Discrete, Field, Parameter
from torchrl_warp.env.base import Env
from torchrl_warp.envs.acrobot.drawing import draw
from torchrl_warp.envs.acrobot.reference import AcrobotReference
from torchrl_warp.kernels.codegen import CSRC


class Acrobot(Env):
    """Gymnasium's Acrobot-v1: swing the tip of two hanging links up with a motor between them."""

    header = CSRC / "envs/acrobot.h"
    reference = AcrobotReference
    drawing = staticmethod(draw)
    default_episode_length = 500

    g = Parameter(9.8)
    dt = Parameter(0.2, positive=True)
    LINK_LENGTH_1 = Parameter(1.0, positive=True)
    LINK_LENGTH_2 = Parameter(1.0, positive=True)  # as in Gymnasium, only the picture uses it
    LINK_MASS_1 = Parameter(1.0, positive=True)
    LINK_MASS_2 = Parameter(1.0, positive=True)
    LINK_COM_POS_1 = Parameter(0.5, low=0)
    LINK_COM_POS_2 = Parameter(0.5, low=0)
    LINK_MOI = Parameter(1.0, positive=True)
    MAX_VEL_1 = Parameter(4 * math.pi, positive=True)
    MAX_VEL_2 = Parameter(9 * math.pi, positive=True)
    torque_noise_max = Parameter(0.0, low=0)

    def declare(self) -> Declaration:
        return Declaration(
            state={name: Field() for name in ("theta1", "theta2", "theta1_dot", "theta2_dot")},
            observation=Field(6),
            action=Discrete(3),
        )
