"""The built-in environments. Each folder uses only public names, and so serves as a template."""

import torchrl_warp as tw
from torchrl_warp.envs.acrobot import Acrobot
from torchrl_warp.envs.board_games import ConnectFour, Go, Hex, Othello, TicTacToe
from torchrl_warp.envs.cartpole import CartPole
from torchrl_warp.envs.minatar import (
    MinAtarAsterix,
    MinAtarBreakout,
    MinAtarFreeway,
    MinAtarSeaquest,
    MinAtarSpaceInvaders,
)
from torchrl_warp.envs.mountain_car import MountainCar, MountainCarContinuous
from torchrl_warp.envs.mpe import (
    Simple,
    SimpleAdversary,
    SimpleCrypto,
    SimplePush,
    SimpleReference,
    SimpleSpeakerListener,
    SimpleSpread,
    SimpleTag,
    SimpleWorldComm,
)
from torchrl_warp.envs.pendulum import Pendulum
from torchrl_warp.envs.tag_continuous import TagContinuous
from torchrl_warp.envs.tag_gridworld import TagGridWorld

__all__ = [
    "Acrobot",
    "CartPole",
    "ConnectFour",
    "Go",
    "Hex",
    "MinAtarAsterix",
    "MinAtarBreakout",
    "MinAtarFreeway",
    "MinAtarSeaquest",
    "MinAtarSpaceInvaders",
    "MountainCar",
    "MountainCarContinuous",
    "Othello",
    "Pendulum",
    "Simple",
    "SimpleAdversary",
    "SimpleCrypto",
    "SimplePush",
    "SimpleReference",
    "SimpleSpeakerListener",
    "SimpleSpread",
    "SimpleTag",
    "SimpleWorldComm",
    "TagContinuous",
    "TagGridWorld",
    "TicTacToe",
]

for _name in __all__:
    tw.register(_name, globals()[_name])
