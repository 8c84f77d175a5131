"""The built-in environments."""

from torchrl_warp.envs.acrobot import Acrobot
from torchrl_warp.envs.cartpole import CartPole
from torchrl_warp.envs.mountain_car import MountainCar, MountainCarContinuous
from torchrl_warp.envs.pendulum import Pendulum
from torchrl_warp.envs.tag_continuous import TagContinuous
from torchrl_warp.envs.tag_gridworld import TagGridWorld

__all__ = [
    "Acrobot",
    "CartPole",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "TagContinuous",
    "TagGridWorld",
]
