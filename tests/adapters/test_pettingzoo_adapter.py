import copy
import functools
import pickle

import numpy as np
import pytest
from checker.bazaar import Bazaar
from matrix import BUILT_IN, declaration, sampled
from pettingzoo import test as official
from pettingzoo.utils import parallel_to_aec

import torchrl_warp as tw

GAMES = {
    "TagGridWorld": {"episode_length": 20},
    "TagContinuous": {"episode_length": 20, "tagging_distance": 0.25},
}


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test.api_test")  # advice on style
@pytest.mark.filterwarnings("error::UserWarning:pettingzoo.test.parallel_test")
@pytest.mark.parametrize("game", [*sampled(n for n in BUILT_IN if declaration(n).groups), Bazaar])
def test_pettingzoos_own_tests(game, device):
    make = functools.partial(tw.make_pettingzoo, game, device=device, **GAMES.get(game, {}))
    official.parallel_api_test(make(), num_cycles=50)
    official.parallel_seed_test(make, num_cycles=50)
    official.api_test(parallel_to_aec(make()), num_cycles=50)
    official.seed_test(lambda: parallel_to_aec(make()), num_cycles=50)


def test_equals_the_environment_and_agents_leave_with_their_last_reward():
    config = GAMES["TagContinuous"]
    game, env = (
        tw.make_pettingzoo("TagContinuous", **config),
        tw.make("TagContinuous", seed=3, **config),
    )
    places = {a: (g, i) for g, agents in env.group_map.items() for i, a in enumerate(agents)}
    game.reset(seed=3)
    counts = set()
    for frame in env.rollout(20)[0].cpu():
        playing, after = game.agents, frame["next"]
        counts.add(len(playing))
        actions = {agent: frame[group, "action"][i].numpy() for agent, (group, i) in places.items()}
        observations, rewards, terminated, *_ = game.step({a: actions[a] for a in playing})
        assert list(rewards) == playing
        for agent, (group, i) in places.items():
            own = after[group][i]
            assert own["reward"].item() == rewards.get(agent, 0)
            if agent in playing:
                np.testing.assert_equal(observations[agent], own["observation"].numpy())
                assert terminated[agent] == bool(after["terminated"] | ~own["alive"])
    assert len(counts) > 1
    assert game.agents == []


def test_nested_observations_masks_and_state():
    game = tw.make_pettingzoo(Bazaar)
    buyer = game.reset(seed=0)[0]["buyer_0"]
    assert set(buyer) == {"observation", "stall", "action_mask"}
    assert buyer["action_mask"][0].tolist() == [k != buyer["stall"]["closed"] for k in range(3)]
    assert game.state() in game.state_space


def test_render():
    game = tw.make_pettingzoo("TagGridWorld", render_mode="rgb_array")
    game.reset()
    assert game.render().shape == (256, 256, 3)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="make_gymnasium"):
        tw.make_pettingzoo("Pendulum")
    with pytest.raises(ValueError, match="num_envs"):
        tw.make_pettingzoo("TagGridWorld", num_envs=2)
    game = tw.make_pettingzoo("TagGridWorld")
    with pytest.raises(RuntimeError, match="reset"):
        game.step({})
    game.reset()
    still = dict.fromkeys(game.agents, 0)
    for change, message in [
        ({"runner_0": None}, "runner_0 is missing"),
        ({"runner_1": 0}, "runner_1"),
        ({"tagger_2": [0, 1]}, "tagger_2 must have shape"),
        ({"runner_0": 0.5}, "runner_0 must be in Discrete"),
        ({"tagger_3": 5}, "tagger_3 must be in Discrete"),
        ({"tagger_4": -1}, "tagger_4 must be in Discrete"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            game.step(still | change)
    with pytest.raises(TypeError, match="dict by agent"):
        game.step([0] * len(still))
    assert game.torchrl_env.get_state()["episode", "clock"] == 0


@pytest.mark.parametrize("name", ["TagContinuous", Bazaar])
def test_a_nan_in_any_kind_of_action_names_its_agent(name):
    game = tw.make_pettingzoo(name)
    game.reset(seed=0)
    actions = {agent: game.action_space(agent).sample() for agent in game.agents}
    for agent, action in actions.items():
        with pytest.raises(ValueError, match=f"action of {agent} must be in"):
            game.step(actions | {agent: action * np.nan})


def positions(game):
    return game.torchrl_env.get_state()["x"].tolist()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda game: pickle.loads(pickle.dumps(game))])
@pytest.mark.parametrize("seed", [None, 0])
def test_copies_finish_the_episode_and_then_go_their_own_ways(clone, seed):
    original = tw.make_pettingzoo("TagContinuous")
    original.reset(seed=seed)
    games = [original, clone(original), clone(original)]
    for game in games:
        game.step(dict.fromkeys(game.agents, (1, 1)))
    assert positions(games[0]) == positions(games[1]) == positions(games[2])
    for game in games:
        game.reset()
    assert len({str(positions(game)) for game in games}) == 3
    assert len({game.np_random.random() for game in games}) == 3
    for game in games:
        game.reset(seed=1)
    assert len({(str(positions(game)), game.np_random.random()) for game in games}) == 1


def test_supersuit_skips_frames_and_vectorises():
    supersuit = pytest.importorskip("supersuit")
    game = supersuit.frame_skip_v0(tw.make_pettingzoo("TagGridWorld"), 3)
    game.reset(seed=0)
    game.step(dict.fromkeys(game.agents, 0))
    assert game.unwrapped.torchrl_env.get_state()["episode", "clock"] == 3

    one = supersuit.pettingzoo_env_to_vec_env_v1(tw.make_pettingzoo("TagContinuous"))
    observations, _ = supersuit.concat_vec_envs_v1(one, 2).reset()
    assert not np.array_equal(*observations.reshape(2, -1))
