import numpy as np

import torchrl_warp as tw

from .drawing import draw_hex
from .duel import LOSS, WIN, Duel
from .grid import LARGEST, SMALLEST, GridRules, grids

GRIDS = grids(hexagonal=True)


class Hex(Duel):
    """Black joins the top edge to the bottom, and White the left to the right.

    The action is `size * row + column`, or `size ** 2` for White to swap as its first move.
    """

    drawing = staticmethod(draw_hex)

    def declare(self, size: int = 11) -> tw.Declaration:
        grid = GRIDS[tw.checks.integer("size", size, SMALLEST, LARGEST)]
        stones = tw.Field(grid.board.shape, np.uint64)
        return tw.Declaration(
            players=2,
            state={"mine": stones, "theirs": stones, "moves": tw.Field((), int, 0, grid.area + 1)},
            observation=tw.Field((grid.size, grid.size, 4), bool),
            action=tw.Discrete(grid.area + 1, masked=True),
            constants={"size": grid.size},
        )

    class Rules(GridRules):
        def play(self) -> None:
            state, grid = self.state, GRIDS[self.constants.size]
            if self.action == grid.area:
                return self.swap() if state.moves == 1 else self.finish(LOSS)
            stone = grid.cell(self.action)
            if (stone & (state.mine | state.theirs)).any():
                return self.finish(LOSS)
            state.mine |= stone
            chain = grid.flood(stone, state.mine)
            across = (chain & grid.left).any() and (chain & grid.right).any()
            down = (chain & grid.top).any() and (chain & grid.bottom).any()
            if across if self.plays_white else down:
                self.finish(WIN)

        def swap(self) -> None:
            """Black's stone becomes White's, mirrored in the long diagonal."""
            grid = GRIDS[self.constants.size]
            row, column = divmod(int(grid.flags(self.state.theirs).argmax()), grid.size)
            self.state.mine[:] = grid.cell(grid.size * column + row)
            self.state.theirs[:] = 0

        def show(self) -> None:
            state, grid = self.state, GRIDS[self.constants.size]
            mine, theirs = grid.flags(state.mine), grid.flags(state.theirs)
            white, may_swap = self.plays_white, state.moves == 1
            planes = self.observation.reshape(grid.area, 4)
            for cell in range(grid.area):
                planes[cell] = mine[cell], theirs[cell], white, may_swap
            self.action_mask[:-1] = grid.flags(~(state.mine | state.theirs))
            self.action_mask[-1] = may_swap
