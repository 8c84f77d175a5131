"""Declarations that no built-in has, on both routes."""

import numpy as np
import pytest
import torch
from torchrl.envs.utils import check_env_specs

import torchrl_warp as tw


class Market(tw.PythonEnv):
    """Groups that differ in action kind, action width and observations, some of them nested."""

    default_episode_length = 6

    def declare(self):
        wealth = {("own", "wealth"): tw.Field()}
        buyer = {**wealth, "view": tw.Field(2), "rank": tw.Field((), int)}
        seller = {**wealth, "view": tw.Field((2, 3))}
        return tw.Declaration(
            state={"wealth": tw.Field(6)},
            groups={
                "buyers": tw.Group(2, buyer, tw.Discrete(2, 3, masked=True)),
                "sellers": tw.Group(3, seller, tw.Continuous(-1, [1, 2, 3])),
                "banks": tw.Group(1, seller, tw.Discrete(4)),
            },
            observation={
                ("market", "late"): tw.Field((), bool),
                ("market", "day"): tw.Field(1, int),
            },
            tables={"prices": [[1, 0.5], [0.25, 2], [1.5, 1], [3, 0.125]]},
        )

    class Rules(tw.Rules):
        def reset(self, i):
            self.state.wealth[i] = self.random(i).uniform(-1, 1)

        def trade(self, i):
            gain = 0.0
            for k in range(3):  # zeros follow a narrower group's action
                gain += (k + 1) * self.action[i, k]
            self.reward[i] = gain * self.tables.prices[self.clock % 4, i % 2]
            self.state.wealth[i] += self.reward[i]

        def judge(self):
            self.terminated = self.state.wealth[0] > 3

        def show(self, i):
            self.own_wealth[i] = self.state.wealth[i]
            for k in range(2 if i < 2 else 6):
                self.view[i, k] = i + 10 * k
            if i < 2:
                for k in range(5):
                    self.action_mask[i, k] = (k + i + self.clock) % 2
                self.rank[i] = self.clock + i

        def announce(self):
            self.market_late, self.market_day[0] = self.clock > 2, self.clock

        step = (trade, judge)
        observe = (show, announce)


class CppMarket(tw.Env):
    header, reference = "market.h", Market.reference
    declare, default_episode_length = Market.declare, 6


BOTH = pytest.mark.parametrize("kind", [Market, CppMarket])


@BOTH
def test_mixed_groups_are_consistent(kind):
    check_env_specs(kind(3, seed=0))
    tw.check_consistency(kind, {"default": {}})


@BOTH
def test_mixed_groups_keep_their_own_shapes_and_masks(kind, device):
    batch = kind(50, device=device, seed=0).rollout(8, break_when_any_done=False).cpu()
    assert batch["sellers", "view"][0, 0, 1].tolist() == [[3, 13, 23], [33, 43, 53]]
    assert batch["buyers", "view"][0, 0].tolist() == [[0, 10], [1, 11]]
    assert batch["buyers", "own", "wealth"].shape == (50, 8, 2)
    assert torch.equal(batch["market", "late"], batch["market", "day"][..., 0] > 2)
    assert batch["banks", "action"].unique().tolist() == [0, 1, 2, 3]
    assert 2.5 < batch["sellers", "action"][..., 2].max() <= 3
    choices = batch["buyers", "action"] + torch.tensor([0, 2])
    assert batch["buyers", "action_mask"].gather(-1, choices).all()
    assert choices.unique().tolist() == [0, 1, 2, 3, 4]


def test_both_routes_give_the_same_bits(device):
    ours, theirs = (
        kind(9, device=device, seed=3).rollout(20, break_when_any_done=False)
        for kind in (Market, CppMarket)
    )
    assert (ours == theirs).all()


class Canvas(tw.PythonEnv):
    """One agent whose state is too large for vector lanes."""

    default_episode_length = 5

    def declare(self):
        picture = tw.Field((40, 50), int)
        return tw.Declaration(
            state={"picture": picture}, observation=picture, action=tw.Discrete(40, 50)
        )

    class Rules(tw.Rules):
        def reset(self):
            self.state.picture[self.random().integer(40)] = 7

        def step(self):
            self.state.picture[self.action[0], self.action[1]] += 1
            self.reward = self.state.picture.sum()

        def observe(self):
            self.observation[:] = self.state.picture


def test_large_state_of_one_agent():
    assert not Canvas().engine.layout.lanes
    tw.check_consistency(Canvas, {"default": {}})


def test_checker_finds_agents_that_depend_on_their_order():
    class Racy(Market):
        class Rules(Market.Rules):
            def step(self, i):
                self.state.wealth[i] = self.state.wealth[i - 1] + 1

    with pytest.raises(tw.ConsistencyError, match="wealth"):
        tw.check_consistency(Racy, {"default": {}})


class Herd(tw.PythonEnv):
    """Scratch, info, narrow fields, and agents whose rules differ in shape."""

    default_episode_length = 7

    def declare(self, cells=4):
        seen = tw.Field(3, np.uint8)
        return tw.Declaration(
            state={"x": tw.Field(3, np.int8), "trail": tw.Field(cells, np.uint64)},
            scratch={"stride": tw.Field(3, int)},
            groups={"cows": tw.Group(3, seen, tw.Discrete(3), info={"visits": tw.Field((), int)})},
            info={"centre": tw.Field()},
        )

    class Rules(tw.Rules):
        def reset(self, cow):
            self.state.x[cow] = self.random(cow).integer(-5, 5)

        def plan(self, cow):
            self.scratch.stride[cow] += self.action[cow] - 1

        def walk(self, cow):
            self.state.x[cow] += self.scratch.stride[cow - 1]
            self.state.trail[cow] |= 1 << self.state.x[cow] % 64

        step = (plan, walk)

        def look(self, cow):
            ahead = self.state.x[cow:] + 100
            self.observation[cow, : len(ahead)] = ahead
            self.info.visits[cow] = self.state.trail[cow].bit_count()

        def measure(self):
            self.info.centre = self.state.x.mean()

        observe = (look, measure)


class Stampede(Herd):
    class Rules(Herd.Rules):
        def plan(self, cow):
            super().plan(cow)
            self.scratch.stride[cow] *= 2


@pytest.mark.parametrize("cells", [4, 500])
def test_scratch_info_and_overridden_phases(cells):
    tw.check_consistency(Stampede, {"default": {"cells": cells}}, num_envs=9)
    batch = Stampede(9, seed=0, cells=cells).rollout(5)
    moved = batch["next", "info", "centre"] - batch["info", "centre"]
    torch.testing.assert_close(moved, 2 * (batch["cows", "action"] - 1.0).mean(-1))
    assert batch["next", "cows", "info", "visits"][:, -1].max() > 2
