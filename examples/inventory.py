"""A single agent in Python: order stock for a shop whose deliveries take days to arrive."""

import numpy as np

import torchrl_warp as tw

CAPACITY = 40
WEEKLY_DEMAND = np.array([2, 3, 3, 4, 6, 8, 1])


class Inventory(tw.PythonEnv):
    default_episode_length = 56
    price = tw.Parameter(2.0, low=0)
    cost = tw.Parameter(1.0, low=0)
    storage_cost = tw.Parameter(0.05, low=0)

    def declare(self, lead_time: int = 3) -> tw.Declaration:
        return tw.Declaration(
            state={"stock": tw.Field((), int, 0, CAPACITY), "ordered": tw.Field(lead_time, int, 0)},
            observation=tw.Field(3 + lead_time),
            action=tw.Discrete(10),
            tables={"demand": WEEKLY_DEMAND},
        )

    class Rules(tw.Rules):
        def reset(self) -> None:
            self.state.stock = self.random().integer(CAPACITY // 2)

        def step(self) -> None:
            state, p = self.state, self.params
            state.stock = min(state.stock + state.ordered[0], CAPACITY)
            state.ordered[:-1] = state.ordered[1:]
            state.ordered[-1] = self.action

            demand = self.tables.demand[self.clock % 7] + self.random().integer(-1, 2)
            sold = min(demand, state.stock)
            state.stock -= sold
            self.reward = p.price * sold - p.cost * self.action - p.storage_cost * state.stock

        def observe(self) -> None:
            sin, cos = tw.math.sincos(2 * np.pi * (self.clock % 7) / 7)
            self.observation[:3] = self.state.stock / CAPACITY, sin, cos
            self.observation[3:] = self.state.ordered / 10


if __name__ == "__main__":
    print(tw.check_consistency(Inventory))
    batch = Inventory(num_envs=4096, seed=0).rollout(56)
    print("profit of random orders:", batch["next", "reward"].sum(1).mean().item())
