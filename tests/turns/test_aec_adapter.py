import numpy as np
import pytest
import torch

import torchrl_warp as tw

from .pig import BANK, ROLL, Pig

pettingzoo_test = pytest.importorskip("pettingzoo.test")


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")
def test_pettingzoos_own_tests_pass():
    pettingzoo_test.api_test(tw.make_pettingzoo(Pig, seed=0), num_cycles=50)
    pettingzoo_test.seed_test(lambda: tw.make_pettingzoo(Pig), num_cycles=20)


@pytest.mark.parametrize("seed", range(4))
def test_each_agent_hears_of_all_its_rewards(seed):
    batch = Pig(1, seed=seed).rollout(100)[0]
    game, frames, heard = tw.make_pettingzoo(Pig), iter(batch), np.zeros(3)
    game.reset(seed=seed)
    for agent in game.agent_iter():
        observation, reward, terminated, truncated, _ = game.last()
        heard[game.possible_agents.index(agent)] += reward
        if terminated or truncated:
            assert terminated == batch["next", "terminated"][-1]
            game.step(None)
            continue
        frame = next(frames)
        assert agent == f"player_{frame['player'].item()}"
        assert observation["observation"].tolist() == frame["observation"].tolist()
        assert observation["action_mask"].tolist() == frame["action_mask"].tolist()
        game.step(frame["action"].item())
    assert heard.tolist() == batch["next", "reward"].sum(0).tolist()
    with pytest.raises(RuntimeError, match="the game is over"):
        game.step(ROLL)


def test_a_waiting_agent_sees_nothing_of_the_movers_view():
    game = tw.make_pettingzoo(Pig)
    game.reset(seed=0)
    while not game.last()[0]["action_mask"][BANK]:
        game.step(ROLL)
    for agent in set(game.agents) - {game.agent_selection}:
        assert not any(values.any() for values in game.observe(agent).values())


def test_bad_use_is_refused():
    game = tw.make_pettingzoo(Pig)
    with pytest.raises(RuntimeError, match="call reset"):
        game.step(ROLL)
    game.reset(seed=0)
    for action in (None, 2, 0.5, [0, 1]):
        with pytest.raises((TypeError, ValueError), match="action"):
            game.step(action)
    game.step(torch.tensor(ROLL))
    with pytest.raises(ValueError, match="make_pettingzoo"):
        tw.make_gymnasium(Pig)
