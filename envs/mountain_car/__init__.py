from typing import ClassVar

import numpy as np

import torchrl_warp as tw

from .drawing import draw
from .reference import (
    MountainCarContinuousReference,
    MountainCarReference,
)


class _Valley(tw.Env):
    """What both mountain cars share."""

    drawing = staticmethod(draw)
    _action: ClassVar[tw.Discrete | tw.Continuous]

    gravity = tw.Parameter(0.0025)
    max_speed = tw.Parameter(0.07, positive=True)
    # The track includes every start.
    min_position = tw.Parameter(-1.2, high=-0.6)
    max_position = tw.Parameter(0.6, low=-0.4)
    goal_velocity = tw.Parameter(0.0)

    def declare(self) -> tw.Declaration:
        return tw.Declaration(
            state={"position": tw.Field(), "velocity": tw.Field()},
            observation=tw.Field(2),
            action=self._action,
        )

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        left, right = self.min_position.min().item(), self.max_position.max().item()
        speed = self.max_speed.max().item()
        return np.array([left, -speed]), np.array([right, speed])


class MountainCar(_Valley):
    """Gymnasium's MountainCar-v0: rock a weak car out of a valley, as soon as possible."""

    header = "mountain_car.h"
    reference = MountainCarReference
    default_episode_length = 200
    _action = tw.Discrete(3)

    goal_position = tw.Parameter(0.5)
    force = tw.Parameter(0.001, low=0)


class MountainCarContinuous(_Valley):
    """Gymnasium's MountainCarContinuous-v0: rock a weak car out of a valley, on little fuel."""

    header = "mountain_car_continuous.h"
    reference = MountainCarContinuousReference
    default_episode_length = 999
    _action = tw.Continuous(-1, 1, clip=False)

    goal_position = tw.Parameter(0.45)
    power = tw.Parameter(0.0015, low=0)
