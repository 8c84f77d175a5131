import torchrl_warp as tw

from .drawing import draw_tic_tac_toe
from .duel import DRAW, LOSS, WIN, Duel

# Bit `3 * row + column` stands for a cell, so each octal digit is a row.
BOARD = 0o777
LINES = 0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124


class TicTacToe(Duel):
    """Three in a row on a board of three by three. The action is `3 * row + column`."""

    drawing = staticmethod(draw_tic_tac_toe)

    def declare(self) -> tw.Declaration:
        marks = tw.Field((), int, 0, BOARD)
        return tw.Declaration(
            players=2,
            state={"mine": marks, "theirs": marks},
            observation=tw.Field((3, 3, 2), bool),
            action=tw.Discrete(9, masked=True),
        )

    class Rules(Duel.Rules):
        def play(self) -> None:
            state, mark = self.state, 1 << self.action
            if (state.mine | state.theirs) & mark:
                return self.finish(LOSS)
            state.mine |= mark
            if any(state.mine & line == line for line in LINES):
                self.finish(WIN)
            elif state.mine | state.theirs == BOARD:
                self.finish(DRAW)

        def show(self) -> None:
            for cell in range(9):
                mine, theirs = self.state.mine >> cell & 1, self.state.theirs >> cell & 1
                self.observation[cell // 3, cell % 3] = mine, theirs
                self.action_mask[cell] = not mine | theirs
