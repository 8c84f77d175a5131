from typing import ClassVar

from torchrl_warp.core.declaration import (
    Action,
    Continuous,
    Declaration,
    Discrete,
    Field,
    Parameter,
)
from torchrl_warp.env.base import Env
from torchrl_warp.envs.mountain_car.drawing import draw
from torchrl_warp.envs.mountain_car.reference import (
    MountainCarContinuousReference,
    MountainCarReference,
)
from torchrl_warp.kernels.codegen import CSRC


class _Valley(Env):
    """What both mountain cars share."""

    drawing = staticmethod(draw)
    _action: ClassVar[Action]

    gravity = Parameter(0.0025)
    max_speed = Parameter(0.07, positive=True)
    # The track includes every start.
    min_position = Parameter(-1.2, high=-0.6)
    max_position = Parameter(0.6, low=-0.4)
    goal_velocity = Parameter(0.0)

    def declare(self) -> Declaration:
        return Declaration(
            state={"position": Field(), "velocity": Field()},
            observation=Field(2),
            action=self._action,
        )


class MountainCar(_Valley):
    """Gymnasium's MountainCar-v0: rock a weak car out of a valley, as soon as possible."""

    header = CSRC / "envs/mountain_car.h"
    reference = MountainCarReference
    default_episode_length = 200
    _action = Discrete(3)

    goal_position = Parameter(0.5)
    force = Parameter(0.001, low=0)


class MountainCarContinuous(_Valley):
    """Gymnasium's MountainCarContinuous-v0: rock a weak car out of a valley, on little fuel."""

    header = CSRC / "envs/mountain_car_continuous.h"
    reference = MountainCarContinuousReference
    default_episode_length = 999
    _action = Continuous(-1, 1, clip=False)

    goal_position = Parameter(0.45)
    power = Parameter(0.0015, low=0)
