"""A game whose top random play never reaches. A table plants bugs, so one build serves all."""

import torch

import torchrl_warp as tw

DOWN, UP, TOP = 0, 1, 25


def prize(rung):
    if rung == TOP:
        return 10.0
    return 0.0


class LadderReference(tw.Reference):
    def reset(self):
        self.state.rung = 0

    def step(self):
        if self.state.rung > TOP:
            raise AssertionError("no check that passes gets here")
        self.state.rung = self.state.rung + 1 if self.action == UP else 0
        self.reward = prize(self.state.rung)
        self.terminated = self.state.rung == TOP

    def observe(self):
        self.observation[0] = self.state.rung
        self.action_mask[:] = self.state.rung > 0, True


class Ladder(tw.PythonEnv):
    reference = LadderReference
    default_episode_length = 30

    def declare(self, bug=None):
        return tw.Declaration(
            state={"rung": tw.Field((), int, 0, TOP)},
            observation=tw.Field(1),
            action=tw.Discrete(2, masked=True),
            tables={"prize": 9.0 if bug == "prize" else 10.0, "fine": float(bug == "masked")},
        )

    class Rules(tw.Rules):
        reset, observe = LadderReference.reset, LadderReference.observe

        def step(self):
            if self.action == UP:
                self.state.rung += 1
            elif self.state.rung > 0:
                self.state.rung = 0
            else:
                self.reward -= self.tables.fine
            if self.state.rung == TOP:
                self.reward = self.tables.prize
                self.terminated = True


def climb(rows):
    return rows.set("action", torch.where(rows["state", "rung"] < TOP, UP, DOWN))
