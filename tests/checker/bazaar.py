"""An environment with every kind of observation and action that the built-in ones lack."""

import numpy as np

import torchrl_warp as tw


class BazaarReference(tw.Reference):
    def reset(self):
        self.state.purse = [self.random(i).uniform(1, 2) for i in range(self.agents)]
        self.state.closed = self.random(self.agents).integer(3)

    def step(self):
        playing = self.state.purse > 0
        noise = np.array([self.random(i).normal() for i in range(self.agents)])
        costs = self.action @ [1, 0.5] * self.action[-1, 0]
        self.reward = playing * (self.params.noise * noise - costs)
        self.state.purse[:-1] -= playing[:-1] * self.action[:-1, 0]
        self.state.closed = (self.state.closed + 1) % 3
        self.terminated = not (self.state.purse[:-1] > 0).any()

    def observe(self):
        self.observation[:, 0] = self.state.purse
        self.observation[:-1, 1] = self.observation[-1, 2] = self.tables.rent
        self.alive[:, 0] = self.state.purse > 0
        self.stall_closed[:] = self.state.closed
        self.action_mask[:] = np.arange(5) != self.state.closed
        self.overview[1, 0] = self.clock


class Bazaar(tw.Env):
    header = "bazaar.h"
    reference = BazaarReference
    default_episode_length = 4

    noise = tw.Parameter(0.1)

    def __init__(self, *args, episode_stats=True, **kwargs):
        super().__init__(*args, episode_stats=episode_stats, **kwargs)

    def declare(self):
        buyer = {
            "observation": tw.Field(2),
            "alive": tw.Field(1, bool),
            ("stall", "closed"): tw.Field((), int, 0, 2),
        }
        return tw.Declaration(
            state={"purse": tw.Field(4), "closed": tw.Field((), int, 0, 2)},
            groups={
                "buyers": tw.Group(3, buyer, tw.Discrete(3, 2, masked=True)),
                "sellers": tw.Group(1, tw.Field(3), tw.Continuous([0, -1], [1, 1])),
            },
            observation={"overview": tw.Field((2, 2))},
            tables={"rent": 0.3},
        )
