import math

import numpy as np

import torchrl_warp as tw

from .drawing import draw
from .reference import CartPoleReference


class CartPole(tw.Env):
    """Gymnasium's CartPole-v1: balance a pole by pushing its cart left or right."""

    header = "cartpole.h"
    reference = CartPoleReference
    drawing = staticmethod(draw)
    default_episode_length = 500

    gravity = tw.Parameter(9.8)
    masscart = tw.Parameter(1.0, positive=True)
    masspole = tw.Parameter(0.1, positive=True)
    length = tw.Parameter(0.5, positive=True)  # half the pole's
    force_mag = tw.Parameter(10.0, low=0)
    tau = tw.Parameter(0.02, positive=True)
    theta_threshold_radians = tw.Parameter(math.radians(12), positive=True)
    x_threshold = tw.Parameter(2.4, positive=True)

    def declare(self, sutton_barto_reward: bool = False) -> tw.Declaration:
        sparse = tw.checks.flag("sutton_barto_reward", sutton_barto_reward)
        return tw.Declaration(
            state={
                "x": tw.Field(),
                "x_dot": tw.Field(),
                "theta": tw.Field(),
                "theta_dot": tw.Field(),
            },
            observation=tw.Field(4),
            action=tw.Discrete(2),
            constants={"kSuttonBartoReward": sparse},
        )

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Twice the thresholds, which leaves room for the last observation of an episode."""
        x, theta = self.x_threshold.max().item(), self.theta_threshold_radians.max().item()
        high = np.array([2 * x, np.inf, 2 * theta, np.inf])
        return -high, high
