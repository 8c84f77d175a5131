"""The five games of MinAtar (Young and Tian, 2019), as the minatar package plays them."""

from .asterix import MinAtarAsterix
from .breakout import MinAtarBreakout
from .freeway import MinAtarFreeway
from .seaquest import MinAtarSeaquest
from .space_invaders import MinAtarSpaceInvaders

__all__ = [
    "MinAtarAsterix",
    "MinAtarBreakout",
    "MinAtarFreeway",
    "MinAtarSeaquest",
    "MinAtarSpaceInvaders",
]
