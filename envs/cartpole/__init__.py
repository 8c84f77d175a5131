import math

from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Declaration, Discrete, Field, Parameter
from torchrl_warp.env.base import Env
from torchrl_warp.envs.cartpole.drawing import draw
from torchrl_warp.envs.cartpole.reference import CartPoleReference
from torchrl_warp.kernels.codegen import CSRC


class CartPole(Env):
    """Gymnasium's CartPole-v1: balance a pole by pushing its cart left or right."""

    header = CSRC / "envs/cartpole.h"
    reference = CartPoleReference
    drawing = staticmethod(draw)
    default_episode_length = 500

    gravity = Parameter(9.8)
    masscart = Parameter(1.0, positive=True)
    masspole = Parameter(0.1, positive=True)
    length = Parameter(0.5, positive=True)  # half the pole's
    force_mag = Parameter(10.0, low=0)
    tau = Parameter(0.02, positive=True)
    theta_threshold_radians = Parameter(math.radians(12), positive=True)
    x_threshold = Parameter(2.4, positive=True)

    def declare(self, sutton_barto_reward: bool = False) -> Declaration:
        sparse = checks.flag("sutton_barto_reward", sutton_barto_reward)
        return Declaration(
            state={"x": Field(), "x_dot": Field(), "theta": Field(), "theta_dot": Field()},
            observation=Field(4),
            action=Discrete(2),
            constants={"kSuttonBartoReward": sparse},
        )
