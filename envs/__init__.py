"""The built-in environments."""

from torchrl_warp.envs.pendulum import Pendulum
from torchrl_warp.envs.tag_gridworld import TagGridWorld

__all__ = ["Pendulum", "TagGridWorld"]
