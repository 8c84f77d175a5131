"""A single agent in C++, with a map and an action mask. The rules are in maze.h."""

from collections.abc import Sequence

import numpy as np

import torchrl_warp as tw

PLAN = ("..#....", ".##.##.", "....#..", ".#.##.#", ".#....E")
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class MazeReference(tw.Reference):
    """The same rules in NumPy, for the checker."""

    def open_moves(self) -> np.ndarray:
        return ~self.tables.walls[self.state.y + MOVES[:, 0], self.state.x + MOVES[:, 1]]

    def reset(self) -> None:
        starts = self.tables.starts
        self.state.y, self.state.x = starts[self.random().integer(len(starts))]

    def step(self) -> None:
        random = self.random()
        move = random.integer(4) if random.uniform() < self.params.slip else self.action
        cell = (self.state.y, self.state.x) + MOVES[move] * self.open_moves()[move]
        self.state.y, self.state.x = cell
        self.terminated = (cell == self.tables.exit).all()
        self.reward = 1.0 if self.terminated else -0.01

    def observe(self) -> None:
        self.observation = np.divide((self.state.y, self.state.x), self.tables.walls.shape)
        self.action_mask = self.open_moves()


class Maze(tw.Env):
    header = "maze.h"
    reference = MazeReference
    slip = tw.Parameter(0.1, low=0, high=1)

    def declare(self, plan: Sequence[str] = PLAN) -> tw.Declaration:
        cells = np.pad([list(line) for line in plan], 1, constant_values="#")
        (height, width), starts = cells.shape, np.argwhere(cells == ".")
        return tw.Declaration(
            # The rules index the map with these, so states from outside must be in bounds.
            state={"y": tw.Field((), int, 1, height - 2), "x": tw.Field((), int, 1, width - 2)},
            observation=tw.Field(2),
            action=tw.Discrete(4, masked=True),
            constants={"kHeight": height, "kWidth": width, "kStarts": len(starts)},
            tables={"walls": cells == "#", "starts": starts, "exit": np.argwhere(cells == "E")[0]},
        )


if __name__ == "__main__":
    print(tw.check_consistency(Maze))
    batch = Maze(num_envs=4096, seed=0).rollout(100, break_when_any_done=False)
    print("exits found by random walks:", batch["next", "terminated"].sum().item())
