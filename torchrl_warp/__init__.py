"""Batched RL environments whose native step kernels sit behind TorchRL's `EnvBase`."""

from torchrl_warp.adapters import make_gymnasium, make_pettingzoo, make_sb3
from torchrl_warp.animation import animate
from torchrl_warp.checker import ConsistencyError, Original, check_consistency
from torchrl_warp.collect.collector import Collector
from torchrl_warp.core import checks, math
from torchrl_warp.core.declaration import Continuous, Declaration, Discrete, Field, Group, Parameter
from torchrl_warp.core.reference import Reference
from torchrl_warp.drawing import colours
from torchrl_warp.drawing.canvas import Canvas, Scene
from torchrl_warp.env.base import Env
from torchrl_warp.kernels.cache import BuildError
from torchrl_warp.learn.ppo import PPO
from torchrl_warp.policies.actor import MLPActor
from torchrl_warp.policies.critic import MLPCritic
from torchrl_warp.policies.random_actor import RandomActor
from torchrl_warp.postprocs.group_flags import expand_flags
from torchrl_warp.postprocs.multistep import MultiStep
from torchrl_warp.postprocs.split import split_trajectories
from torchrl_warp.postprocs.turns import split_players
from torchrl_warp.python_rules.env import PythonEnv
from torchrl_warp.python_rules.rules import Rules
from torchrl_warp.registry import make, register, registered

# isort: split
from torchrl_warp import envs  # last, as they are written with the names above

__all__ = [
    "PPO",
    "BuildError",
    "Canvas",
    "Collector",
    "ConsistencyError",
    "Continuous",
    "Declaration",
    "Discrete",
    "Env",
    "Field",
    "Group",
    "MLPActor",
    "MLPCritic",
    "MultiStep",
    "Original",
    "Parameter",
    "PythonEnv",
    "RandomActor",
    "Reference",
    "Rules",
    "Scene",
    "animate",
    "check_consistency",
    "checks",
    "colours",
    "envs",
    "expand_flags",
    "make",
    "make_gymnasium",
    "make_pettingzoo",
    "make_sb3",
    "math",
    "register",
    "registered",
    "split_players",
    "split_trajectories",
]
