"""Two groups in Python, with action masks: scouts and carriers gather food on a walled map.

Only a carrier can lift food, and only once some scout has stood on it.
"""

import numpy as np

import torchrl_warp as tw

MAP = ["........", ".##..#..", ".....#..", "..#.....", "..#..##.", "........"]
WALLS = np.array([[cell == "#" for cell in line] for line in MAP])
HEIGHT, WIDTH = WALLS.shape
MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
LIFT = len(MOVES)  # the carriers' extra action
EMPTY, HIDDEN, FOUND = range(3)


class ForagingRules(tw.Rules):
    def is_free(self, y: int, x: int) -> bool:
        return 0 <= y < HEIGHT and 0 <= x < WIDTH and not self.tables.walls[y, x]

    def free_cell(self, stream: int) -> tuple[int, int]:
        y, x = self.tables.free[self.random(stream).integer(len(self.tables.free))]
        return y, x

    def place_agent(self, agent: int) -> None:
        self.state.y[agent], self.state.x[agent] = self.free_cell(agent)

    def place_food(self) -> None:
        for item in range(self.constants.items):
            self.state.food[self.free_cell(self.agents + item)] = HIDDEN

    reset = (place_agent, place_food)

    def move(self, agent: int) -> None:
        if self.action[agent] != LIFT:
            dy, dx = MOVES[self.action[agent]]
            if self.is_free(self.state.y[agent] + dy, self.state.x[agent] + dx):
                self.state.y[agent] += dy
                self.state.x[agent] += dx

    def gather(self) -> None:
        """Two agents may want the same food, so they take turns."""
        food = self.state.food
        for agent in range(self.agents):
            cell = self.state.y[agent], self.state.x[agent]
            if agent < self.constants.scouts and food[cell] == HIDDEN:
                food[cell] = FOUND
                self.reward[agent] = self.params.finding_reward
            elif self.action[agent] == LIFT and food[cell] == FOUND:
                food[cell] = EMPTY
                self.reward[agent] = 1
        self.terminated = not food.any()

    step = (move, gather)

    def look(self, agent: int) -> None:
        y, x = self.state.y[agent], self.state.x[agent]
        self.position[agent] = y / HEIGHT, x / WIDTH
        for choice, (dy, dx) in enumerate(MOVES):
            if self.is_free(y + dy, x + dx):
                self.action_mask[agent, choice] = True
                self.nearby[agent, choice] = self.state.food[y + dy, x + dx]
        if agent >= self.constants.scouts:
            self.action_mask[agent, LIFT] = self.state.food[y, x] == FOUND

    def show_map(self) -> None:
        self.food_map[:] = self.state.food

    observe = (look, show_map)


class Foraging(tw.PythonEnv):
    Rules = ForagingRules
    finding_reward = tw.Parameter(0.2)

    def declare(self, scouts: int = 2, carriers: int = 3, items: int = 4) -> tw.Declaration:
        seen = {"position": tw.Field(2), "nearby": tw.Field(len(MOVES))}
        return tw.Declaration(
            state={
                "y": tw.Field(scouts + carriers, int, 0, HEIGHT - 1),
                "x": tw.Field(scouts + carriers, int, 0, WIDTH - 1),
                "food": tw.Field(WALLS.shape, int, EMPTY, FOUND),
            },
            groups={
                "scouts": tw.Group(scouts, seen, tw.Discrete(len(MOVES), masked=True)),
                "carriers": tw.Group(carriers, seen, tw.Discrete(len(MOVES) + 1, masked=True)),
            },
            observation={"food_map": tw.Field(WALLS.shape)},  # for a central critic
            constants={"scouts": scouts, "items": items},
            tables={"walls": WALLS, "free": np.argwhere(~WALLS)},
        )


if __name__ == "__main__":
    print(tw.check_consistency(Foraging))
    batch = Foraging(num_envs=1024, seed=0).rollout(100, break_when_any_done=False)
    print("food lifted by random agents:", batch["next", "carriers", "reward"].sum().item())
