from torchrl_warp.core.declaration import Continuous, Declaration, Field, Parameter
from torchrl_warp.env.base import Env
from torchrl_warp.envs.pendulum.drawing import draw
from torchrl_warp.envs.pendulum.reference import PendulumReference
from torchrl_warp.kernels.codegen import CSRC


class Pendulum(Env):
    """Gymnasium's Pendulum-v1: swing a rod upright with a weak motor."""

    header = CSRC / "envs/pendulum.h"
    reference = PendulumReference
    drawing = staticmethod(draw)
    default_episode_length = 200

    g = Parameter(10.0)
    m = Parameter(1.0, positive=True)
    l = Parameter(1.0, positive=True)  # noqa: E741 (Gymnasium's name)
    dt = Parameter(0.05, positive=True)
    max_speed = Parameter(8.0, positive=True)
    max_torque = Parameter(2.0, low=0, high=2)  # within the action spec

    def declare(self) -> Declaration:
        return Declaration(
            state={"theta": Field(), "theta_dot": Field()},
            observation=Field(3),
            action=Continuous(-2, 2),
        )
