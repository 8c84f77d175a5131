import numpy as np

import torchrl_warp as tw

from .drawing import draw_othello
from .duel import LOSS, Duel

Discs = tw.math.uint64

# Bit `8 * row + column` stands for a cell.
PASS = 64
BOARD, INNER_COLUMNS = Discs(2**64 - 1), Discs(0x7E7E_7E7E_7E7E_7E7E)
DIRECTIONS = 1, 7, 8, 9, -1, -7, -8, -9


def shifted(discs: Discs, direction: int) -> Discs:
    return discs << direction if direction > 0 else discs >> -direction


def runs(starts: Discs, discs: Discs, direction: int) -> Discs:
    """The unbroken lines of `discs` that lead away from `starts` and stop short of the edge."""
    discs &= BOARD if abs(direction) == 8 else INNER_COLUMNS
    found = discs & shifted(starts, direction)
    for _ in range(5):
        found |= discs & shifted(found, direction)
    return found


def legal_cells(mine: Discs, theirs: Discs) -> Discs:
    beyond = Discs(0)
    for direction in DIRECTIONS:
        beyond |= shifted(runs(mine, theirs, direction), direction)
    return beyond & ~(mine | theirs)


def outflanked(disc: Discs, mine: Discs, theirs: Discs) -> Discs:
    flips = Discs(0)
    for direction in DIRECTIONS:
        run = runs(disc, theirs, direction)
        flips |= run if shifted(run, direction) & mine else Discs(0)
    return flips


class Othello(Duel):
    """Flip discs by outflanking them, and end with more. The action is `8 * row + column`, or 64
    to pass, which is legal only if nothing else is."""

    drawing = staticmethod(draw_othello)

    def declare(self) -> tw.Declaration:
        discs = tw.Field((), np.uint64)
        return tw.Declaration(
            players=2,
            state={"mine": discs, "theirs": discs, "passed": tw.Field((), bool)},
            observation=tw.Field((8, 8, 2), bool),
            action=tw.Discrete(PASS + 1, masked=True),
        )

    class Rules(Duel.Rules):
        def reset(self) -> None:
            super().reset()
            self.state.mine, self.state.theirs = 1 << 28 | 1 << 35, 1 << 27 | 1 << 36

        def play(self) -> None:
            state, passes = self.state, self.action == PASS
            if passes:
                if legal_cells(state.mine, state.theirs):
                    return self.finish(LOSS)
            else:
                disc = Discs(1) << self.action
                flips = outflanked(disc, state.mine, state.theirs)
                if not flips or disc & (state.mine | state.theirs):
                    return self.finish(LOSS)
                state.mine |= disc | flips
                state.theirs ^= flips
            if state.mine | state.theirs == BOARD or not state.theirs or (passes and state.passed):
                self.finish(np.sign(state.mine.bit_count() - state.theirs.bit_count()))
            state.passed = passes

        def show(self) -> None:
            mine, theirs = self.state.mine, self.state.theirs
            legal = legal_cells(mine, theirs)
            for cell in range(64):
                self.observation[cell // 8, cell % 8] = mine >> cell & 1, theirs >> cell & 1
                self.action_mask[cell] = legal >> cell & 1
            self.action_mask[PASS] = not legal
