"""Narrow fields keep their dtypes in every interface, and `info` reaches its infos."""

import numpy as np
import pytest
from cuda_emulation.probes import Mosaic
from gymnasium.wrappers.vector import DictInfoToList
from pettingzoo.test import parallel_api_test

import torchrl_warp as tw


class Counter(tw.Env):
    header = "counter.h"
    default_episode_length = 2

    def declare(self):
        return tw.Declaration(
            state={"total": tw.Field((), np.int64)},
            observation=tw.Field(2, np.uint8),
            action=tw.Discrete(3),
            info={"total": tw.Field((), np.int64)},
        )


@pytest.mark.parametrize(
    ("mode", "totals"), [("NextStep", [1, 2, 0]), ("SameStep", [1, 0, 1]), ("Disabled", [1, 2, 2])]
)
def test_gymnasium(mode, totals):
    env = DictInfoToList(tw.make_gymnasium(Counter, 2, autoreset_mode=mode))
    assert str(env.single_observation_space) == "Box(0, 255, (2,), uint8)"
    assert env.reset()[1] == [{"total": 0}] * 2
    steps = [env.step([1, 2]) for _ in range(3)]
    assert all(observations in env.observation_space for observations, *_ in steps)
    assert [[row["total"] >> 40 for row in infos] for *_, infos in steps] == [
        [total, 2 * total] for total in totals
    ]
    if mode == "SameStep":
        assert steps[1][4][1]["final_info"] == {"total": 4 << 40}
    assert env.reset(options={"reset_mask": np.array([False, True])})[1] == [{}, {"total": 0}]


def test_sb3():
    pytest.importorskip("stable_baselines3")
    envs = tw.make_sb3(Counter, 2)
    envs.reset()
    assert envs.step(np.array([1, 2]))[3] == [{"total": 1 << 40}, {"total": 2 << 40}]
    last = envs.step(np.array([1, 2]))[3][1]
    assert (last["total"], last["terminal_observation"].tolist()) == (4 << 40, [4, 255])
    assert envs.reset_infos == [{"total": 0}] * 2


def test_pettingzoo():
    game = tw.make_pettingzoo(Mosaic, episode_length=5)
    parallel_api_test(game, num_cycles=10)
    game.reset()
    observations, *_, infos = game.step(dict.fromkeys(game.agents, 0))
    assert infos["right_0"] == {"odd": True, "score": -300 << 30, "rank": 2}
    space = game.observation_space("right_0")
    assert set(space) == {"image", "tilt", "action_mask"}
    assert str(space["tilt"]) == "Box(-128, 127, (), int8)"
    assert observations["right_0"] in space
