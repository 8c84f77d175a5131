import json
from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from torchrl_warp.envs import TagGridWorld

DATA = Path(__file__).parents[1] / "data"
STAY, RIGHT, LEFT, UP, DOWN = range(5)


def step(env, actions):
    """Steps with `[rows, agents]` actions, and returns "next"."""
    actions = torch.as_tensor(actions, device=env.device)
    groups = {"taggers": {"action": actions[:, :-1]}, "runners": {"action": actions[:, -1:]}}
    return env.step(TensorDict(groups, env.batch_size))["next"]


def agents(tensordict, name):
    return torch.cat([tensordict["taggers", name], tensordict["runners", name]], 1).cpu().numpy()


def duel(device, x, y, **config):
    """Two taggers and the runner, with partial observations."""
    start = {"starting_location_x": x, "starting_location_y": y, "use_full_observation": False}
    env = TagGridWorld(device=device, num_taggers=2, **start, **config)
    env.reset()
    return env


@pytest.mark.parametrize("name", ["defaults", "nearest", "small_full"])
def test_recorded_episodes(device, name):
    trace = dict(np.load(DATA / f"gridworld_{name}.npz"))
    length = trace["length"]
    env = TagGridWorld(len(length), device=device, **json.loads(str(trace["config"])))
    first = agents(env.reset(), "observation")
    np.testing.assert_allclose(first, trace["observation"][:, 0], atol=1e-6, rtol=0)
    for t in range(length.max()):
        after, live = step(env, trace["action"][:, t]), t < length
        observation, reward = agents(after, "observation"), agents(after, "reward")[..., 0]
        expected = trace["observation"][live, t + 1]
        np.testing.assert_allclose(observation[live], expected, atol=1e-6, rtol=0)
        np.testing.assert_allclose(reward, trace["reward"][:, t], atol=1e-6, rtol=0)
        assert after["terminated"].flatten().tolist() == (t + 1 >= length).tolist()
    assert after["truncated"].flatten().tolist() == (length == env.episode_length).tolist()


def test_swapping_cells_is_no_tag_and_sharing_one_is(device):
    env = duel(device, [1, 9, 2], [0, 9, 0], num_envs=2)
    after = step(env, [[RIGHT, STAY, LEFT], [STAY, STAY, LEFT]])
    assert after["terminated"].flatten().tolist() == [False, True]
    assert not after["truncated"].any()
    expected = [[-0.01, -0.01, 0.01], [10, 10, -2]]
    np.testing.assert_allclose(agents(after, "reward")[..., 0], expected, rtol=1e-6)


def test_both_edges_are_on_the_grid_and_walls_cost(device):
    env = duel(device, [10, 9, 0], [10, 10, 0], num_envs=2, wall_hit_penalty=[1, 3])
    after = step(env, [[RIGHT, RIGHT, LEFT], [UP, DOWN, DOWN]])
    assert env.get_state()["x"].tolist() == [[10, 10, 0], [10, 9, 0]]
    assert env.get_state()["y"].tolist() == [[10, 10, 0], [10, 9, 0]]
    expected = [[-1.01, -0.01, -0.99], [-3.01, -0.01, -2.99]]
    np.testing.assert_allclose(agents(after, "reward")[..., 0], expected, rtol=1e-6)


def test_the_time_limit_both_terminates_and_truncates(device):
    after = step(duel(device, [5, 5, 0], [5, 5, 0], episode_length=1), [[STAY] * 3])
    assert after["terminated"].item()
    assert after["truncated"].item()
    assert (agents(after, "observation")[..., -1] == 1).all()


@pytest.mark.parametrize(("x", "y"), [([8, 5, 5], [9, 0, 5]), ([5, 8, 5], [0, 9, 5])])
def test_of_two_equally_near_taggers_the_runner_sees_the_first(device, x, y):
    seen = duel(device, x, y).reset()["runners", "observation"][0, 0]
    assert (seen[2:4] * 10).round().tolist() == [x[0], y[0]]


def test_distances_on_the_largest_grid_do_not_overflow(device):
    edge = 32_767
    env = duel(device, [edge, edge, 0], [edge, edge - 1, 0], grid_length=edge)
    assert (env.reset()["runners", "observation"][0, 0, 3] * edge).round() == edge - 1


@pytest.mark.parametrize("full", [False, True])
def test_more_than_1024_taggers(device, full):
    taggers, edge = 1100, 60
    env = TagGridWorld(
        2, device=device, num_taggers=taggers, grid_length=edge, use_full_observation=full
    )
    x, y = np.random.default_rng(0).integers(10, edge + 1, (2, 2, taggers + 1))
    x[:, -1] = y[:, -1] = 0
    x[:, [1030, 1099]], y[:, [1030, 1099]] = [0, 1], [1, 0]  # a tie, between late taggers
    env.set_state({"x": x, "y": y})
    actions = np.full((2, taggers + 1), STAY)
    actions[1, 1099], x[1, 1099] = LEFT, 0
    after = step(env, actions)
    assert after["terminated"].flatten().tolist() == [False, True]
    assert (after["taggers", "reward"][1] == 10).all()

    def everyone(values):
        return np.broadcast_to(values[:, None], (2, taggers + 1, taggers + 1))

    is_runner = np.broadcast_to(np.arange(taggers + 1) == taggers, x.shape)
    time = np.full((*x.shape, 1), 0.01)
    if full:
        own = np.broadcast_to(np.eye(taggers + 1), everyone(x).shape)
        parts = [everyone(x / edge), everyone(y / edge), everyone(is_runner), own, time]
    else:
        other = np.where(is_runner, [[1030], [1099]], taggers)
        seen = x, y, np.take_along_axis(x, other, 1), np.take_along_axis(y, other, 1)
        parts = [np.stack(seen, -1) / edge, is_runner[..., None], time]
    assert np.abs(agents(after, "observation") - np.concatenate(parts, -1)).max() < 1e-6


def test_a_drawn_pool_has_taggers_off_the_walls_and_the_runner_in_its_corner(device):
    pool = TagGridWorld(device=device, seed=0, grid_length=4, reset_pool_size=300).reset_pool
    for values in pool["x"], pool["y"]:
        assert not values[:, -1].any()
        counts = values[:, :-1].flatten().bincount(minlength=5)
        assert counts[0] == counts[4] == 0
        assert (counts[1:4] - 1000).abs().max() < 130
    assert not torch.equal(pool["x"], pool["y"])


@pytest.mark.parametrize("convert", [list, tuple, np.array, torch.tensor, np.float32])
def test_starting_locations_in_any_container(convert):
    state = duel("cpu", convert([1, 2, 3]), convert([4, 5, 6])).get_state()
    assert (state["x"].tolist(), state["y"].tolist()) == ([[1, 2, 3]], [[4, 5, 6]])


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_taggers": 0},
        {"grid_length": 0},
        {"grid_length": 32_768},
        {"use_full_observation": "False"},
        {"starting_location_x": [0] * 11},
        {"starting_location_x": [0] * 10, "starting_location_y": [0] * 11},
        {"starting_location_y": [11] * 11, "starting_location_x": [0] * 11},
        {"starting_location_x": [0.5] * 11, "starting_location_y": [0] * 11},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        TagGridWorld(**arguments)


def test_a_state_off_the_grid_is_refused():
    env = TagGridWorld()
    with pytest.raises(ValueError, match=r"'x'.*at most 10"):
        env.set_state({"x": [[11] * 11], "y": [[0] * 11]})
