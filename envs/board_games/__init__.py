"""Board games for two, with the rules, observations and action numbers of Pgx."""

from .connect_four import ConnectFour
from .go import Go
from .hex import Hex
from .othello import Othello
from .tic_tac_toe import TicTacToe

__all__ = ["ConnectFour", "Go", "Hex", "Othello", "TicTacToe"]
