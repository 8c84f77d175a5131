"""The dice game Pig for three: a player moves many times in a row, and banking costs the rest."""

import torchrl_warp as tw

ROLL, BANK = 0, 1
PLAYERS, GOAL = 3, 12


def declare(self):
    return tw.Declaration(
        players=PLAYERS,
        state={"score": tw.Field(PLAYERS, int, 0), "pot": tw.Field((), int, 0)},
        observation=tw.Field(2),
        action=tw.Discrete(2, masked=True),
        constants={"kPlayers": PLAYERS, "kGoal": GOAL},
    )


class Pig(tw.PythonEnv):
    default_episode_length = 25
    declare = declare

    class Rules(tw.Rules):
        def reset(self):
            self.state.player = self.random().integer(PLAYERS)

        def step(self):
            state, die = self.state, 0
            if self.action == BANK:
                state.score[state.player] += state.pot
                self.terminated = state.score[state.player] >= GOAL
                self.reward[:] = -state.pot / 4
                self.reward[state.player] = state.pot
            else:
                die = 1 + self.random().integer(6)
            state.pot = state.pot + die if die > 1 else 0
            if die <= 1:
                state.player = (state.player + 1) % PLAYERS

        def observe(self):
            self.observation[:] = self.state.pot, self.state.score[self.state.player]
            self.action_mask[:] = True, self.state.pot > 0


class PigInCpp(tw.Env):
    header = "pig.h"
    reference = Pig.reference
    default_episode_length = Pig.default_episode_length
    declare = declare
