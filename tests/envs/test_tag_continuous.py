"""TagContinuous's rules, on constructed games and against its reference."""

import math

import numpy as np
import pytest
import torch
from contract.support import NONSTOP

import torchrl_warp as tw
from torchrl_warp.envs import TagContinuous

F = np.float32
FULL_TURN = F(2 * np.pi)

# The sizes of two of the recordings, whose kernels these tests share.
FULL = {"num_taggers": 2, "num_runners": 4}
NEAREST = {
    "num_taggers": 3,
    "num_runners": 6,
    "use_full_observation": False,
    "num_other_agents_observed": 3,
}
APART = [(0, 0), (8, 8), (0, 4), (4, 0), (8, 4), (4, 8)]


def game(device, points, sizes=FULL, **config):
    """One row, in an arena of 8 where the tag radius is exactly 1."""
    x, y = zip(*points, strict=True)
    start = {"starting_location_x": x, "starting_location_y": y}
    start["starting_directions"] = [0] * len(x)
    config = {"grid_length": 8, "tagging_distance": 0.125} | sizes | start | config
    return TagContinuous(device=device, seed=0, **config)


def everyone(td, key):
    return torch.cat([td["taggers", key], td["runners", key]], 1).cpu().squeeze(-1)


def step(env, action=(0, 0)):
    td = env.rand_action()
    for key in env.action_keys:
        td[key][:] = torch.as_tensor(action).view(-1, 1, 2)
    return env.step(td)["next"]


def edit(env, **fields):
    state = env.get_state()
    for name, value in fields.items():
        state[name][:] = torch.as_tensor(value)
    return env.set_state(state)


def slots(td, agent):
    """The features that one agent of row 0 sees, as [feature, slot]."""
    return everyone(td, "observation")[0, agent, :-1].view(7, -1)


def test_kernel_matches_the_reference():
    busy = {"grid_length": 4, "tagging_distance": 0.15, "episode_length": 12}
    busy |= {"edge_hit_penalty": -0.3, "step_penalty_for_tagger": -0.1}
    per_row = {"grid_length": [2, 5, 40], "max_speed": [0.3, 1, 9], "min_turn": [-9, 0, 1]}
    per_row |= {"skill_level_runner": [1, 0.5, 2], "step_reward_for_runner": [0, 0.2, 3]}
    configs = {
        "full": FULL | busy,
        "nearest": NEAREST | busy,
        "no exit": NEAREST | busy | {"runner_exits_game_after_tagged": False},
        "per row": FULL | busy | per_row,
    }
    tw.check_consistency("TagContinuous", configs, num_envs=3)


@pytest.mark.parametrize(("exits", "reward"), [(True, -1), (False, 4)])
def test_a_runner_tagged_on_the_last_step_gets_the_bonus_only_if_it_stays(exits, reward, device):
    config = {"end_of_game_reward_for_runner": 5, "runner_exits_game_after_tagged": exits}
    after = step(game(device, [*APART[:5], (8, 7.5)], episode_length=1, **config))
    assert everyone(after, "reward").tolist() == [[0, 1, 5, 5, 5, reward]]
    assert after["terminated"].item()
    assert after["truncated"].item()


def test_a_tagger_is_paid_for_each_of_the_runners_that_leave_together(device):
    env = game(device, [(0, 0), (8, 8), (0, 0), (0.5, 0), (0, 0.5), (4, 4)])
    after = step(env)
    assert everyone(after, "reward").tolist() == [[3, 0, -1, -1, -1, 0]]
    assert everyone(after, "alive").tolist() == [[True, True, False, False, False, True]]
    assert not after["done"].item()

    edit(env, x=0, y=0)
    after = step(env)
    assert everyone(after, "reward").tolist() == [[1, 0, 0, 0, 0, -1]]
    assert after["terminated"].item()
    assert not after["truncated"].item()


def test_the_lowest_id_wins_a_tie_between_taggers(device):
    after = step(game(device, [(4.5, 4), (3.5, 4), (4, 4), (3.875, 4), (0, 0), (8, 8)]))
    assert everyone(after, "reward").tolist() == [[1, 1, -1, -1, 0, 0]]


def test_a_distance_of_exactly_the_radius_is_no_tag(device):
    points = [(0, 0), (8, 8), (1, 0), (0, np.nextafter(F(1), F(0))), (8, 7), (4, 4)]
    assert everyone(step(game(device, points)), "reward").tolist() == [[1, 0, 0, -1, 0, 0]]
    assert not everyone(step(game(device, [(1, 1)] * 6, tagging_distance=0)), "reward").any()


def test_equidistant_neighbours_come_in_the_order_of_their_ids(device):
    points = [(4, 6), (6, 4), (0, 0), (8, 8), (4, 4), (2, 4), (4, 2), (4, 5), (0, 8)]
    offsets = slots(game(device, points, NEAREST).reset(), 4)[:2].T * 8 * math.sqrt(2)
    assert offsets.round().tolist() == [[0, 1], [0, 2], [2, 0]]


def test_spare_slots_and_absent_observers_are_zero(device):
    env = game(device, [(i, 8 - i) for i in range(9)], NEAREST)
    step(env)
    view = edit(env, active=[0, 1, 0, 0, 0, 0, 0, 0, 1], speed=torch.arange(9) / 8)
    assert slots(view, 8)[[2, 5, 6], 0].tolist() == [-7 / 8, 1, 1]
    assert not slots(view, 8)[:, 1:].any()
    assert everyone(view, "observation")[0].any(1).nonzero().flatten().tolist() == [1, 8]


def test_a_tagged_runner_is_seen_once_more_and_then_frozen(device):
    env = game(device, [*APART[:5], (7.5, 7.5)], edge_hit_penalty=-1, step_reward_for_runner=2)
    after = step(env, (7, 7))
    assert not everyone(after, "alive")[0, 5]
    assert slots(after, 0)[6].all()
    assert slots(after, 5)[:2].any()

    before, after = env.get_state(), step(env, (10, 10))
    state = env.get_state()
    assert (state["x"][0, 5], state["y"][0, 5]) == (before["x"][0, 5], before["y"][0, 5])
    assert [state[name][0, 5] for name in ("heading", "speed", "acceleration")] == [0, 0, 0]
    assert everyone(after, "reward")[0, 5] == 0
    assert slots(after, 0)[6].tolist() == [1, 1, 1, 1, 0]
    assert slots(after, 5).tolist() == [[0] * 5] * 5 + [[1, 1, 0, 0, 0], [1] * 5]
    assert everyone(after, "observation")[0, 5, -1] == 0


def test_landing_on_a_wall_is_free_and_a_corner_counts_once(device):
    points = [(7, 2), (7.5, 7.5), (7.5, 4), (2, 2), (2, 4), (2, 6)]
    env = game(device, points, edge_hit_penalty=-1)
    edit(env, speed=1, heading=[0, 0.75, 0, 0, 0, 0])
    assert everyone(step(env), "reward").tolist() == [[0, -1, -1, 0, 0, 0]]
    assert env.get_state()["x"][0, :3].tolist() == [8, 8, 8]
    assert env.get_state()["speed"].eq(1).all()


def test_action_levels_are_float32_linspace_to_the_bit(device):
    low, high = np.sort(np.random.default_rng(0).random((2, 220), F), axis=0)
    choice = np.arange(220) % 11
    limits = {"min_acceleration": low, "max_acceleration": high, "min_turn": high, "max_turn": low}
    env = TagContinuous(220, device=device, seed=0, **FULL, **limits)
    edit(env, heading=0)
    step(env, np.stack([choice, choice], 1))
    for name, ends in {"speed": (low, high), "heading": (high, low)}.items():
        table = np.vstack([np.zeros(220), np.linspace(*ends, 10, dtype=F)])
        assert env.get_state()[name][:, 0].tolist() == table[choice, range(220)].tolist()


def test_no_level_does_nothing_and_one_level_is_the_minimum(device):
    env = game(device, APART, num_acceleration_levels=0, num_turn_levels=1, min_turn=0.5)
    assert env.full_action_spec["runners", "action"].nvec[0, 0].tolist() == [1, 2]
    step(env, (0, 1))
    assert env.get_state()["heading"].eq(0.5).all()
    assert not env.get_state()["speed"].any()


def test_headings_wrap_as_fmod_does_to_the_bit(device):
    rng = np.random.default_rng(0)
    whole_turns = (
        np.append(np.arange(-50, 50), rng.integers(-(10**6), 10**6, 900)).astype(F) * FULL_TURN
    )
    near = [np.nextafter(whole_turns, F(side)) for side in (-np.inf, np.inf)]
    anywhere = rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-12, 7, 3000)
    headings = np.concatenate([whole_turns, *near, anywhere], dtype=F).reshape(-1, 6)
    env = TagContinuous(len(headings), device=device, seed=0, **FULL)
    edit(env, heading=headings)
    step(env)
    rest = np.fmod(headings, FULL_TURN)
    expected = np.where(rest < 0, rest + FULL_TURN, rest)
    assert (expected == FULL_TURN).any()
    np.testing.assert_array_equal(env.get_state()["heading"].cpu(), expected)


def test_starts_are_uniform_with_compass_headings(device):
    state = TagContinuous(2000, device=device, seed=0, grid_length=4, **FULL).get_state().cpu()
    cells = (state["x"].floor() * 4 + state["y"].floor()).long().flatten().bincount()
    headings, counts = state["heading"].unique(return_counts=True)
    assert cells.tolist() == pytest.approx([750] * 16, abs=120)
    assert headings.tolist() == pytest.approx([0, math.pi / 2, math.pi, 3 * math.pi / 2])
    assert counts.tolist() == pytest.approx([3000] * 4, abs=200)


def test_a_shrunken_arena_pulls_agents_in_and_shrinks_the_radius(device):
    env = game(device, [(0, 0), (8, 8), (0.75, 0), (0, 0.25), (8, 1), (1, 8)], edge_hit_penalty=-2)
    env.grid_length = 4
    assert everyone(step(env), "reward").tolist() == [[1, -2, 0, -1, -2, -2]]
    assert env.get_state()["x"].tolist() == [[0, 4, 0.75, 0, 4, 1]]


def test_the_largest_parameters_keep_states_restorable(device):
    known = TagContinuous.declared_parameters()
    extremes = {name: p.high for name, p in known.items() if p.high}
    env = TagContinuous(64, device=device, seed=0, **FULL, **extremes | {"tagging_distance": 0})
    assert everyone(env.rollout(50, **NONSTOP)[:, -1], "observation").isfinite().all()
    env.set_state(env.get_state())


@pytest.mark.parametrize(
    "config",
    [
        {"num_taggers": 0},
        {"num_runners": 0},
        {"grid_length": 0},
        {"max_speed": -1},
        {"skill_level_runner": 0},
        {"max_turn": math.inf},
        {"min_acceleration": math.nan},
        {"num_turn_levels": -1},
        {"num_other_agents_observed": 12},
        {"tagging_distance": 1.5},
        {"edge_hit_penalty": 0.1},
        {"tag_penalty_for_runner": 1},
        {"tag_reward_for_tagger": -1},
        {"starting_location_x": [1] * 11},
        {"starting_directions": [1] * 10},
        {"runner_exits_game_after_tagged": "no"},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_by_name(config):
    with pytest.raises((ValueError, TypeError), match=next(iter(config))):
        TagContinuous(**config)
