"""TagContinuous finds exactly the neighbours and taggers that comparing every pair would."""

import numpy as np
import pytest
import torch
from contract.support import NONSTOP, assert_same
from cuda_emulation import assert_compiles, assert_matches_cpu

from torchrl_warp.envs import TagContinuous

F = np.float32
EDGE = 64.0

# Taggers, runners and K. Small games compare every pair, and larger ones search a tree.
NOBODY, EVERYBODY, WARPDRIVE = (3, 6, 0), (3, 6, 9), (10, 100, 10)
TREE, LONG_LISTS, HUGE = (35, 130, 3), (70, 531, 37), (1000, 9000, 10)


def make(sizes, num_envs, device="cpu", **config):
    taggers, runners, nearest = sizes
    return TagContinuous(
        num_envs,
        device=device,
        seed=0,
        num_taggers=taggers,
        num_runners=runners,
        num_other_agents_observed=nearest,
        use_full_observation=False,
        num_acceleration_levels=20,
        num_turn_levels=20,
        **{"grid_length": EDGE} | config,
    )


def rounded_root_ties(rng, count):
    """A few at the centre of a ring, where different squared distances share their root."""
    angle = rng.uniform(0, np.pi / 2, count)
    return np.stack([np.cos(angle), np.sin(angle)]) * 45 * (rng.random(count) > 4 / count)


LAYOUTS = {
    "uniform": lambda rng, n: rng.uniform(0, EDGE, (2, n)),
    "walls and corners": lambda rng, n: rng.uniform(-EDGE, 2 * EDGE, (2, n)).clip(0, EDGE),
    "one point": lambda rng, n: np.full((2, n), EDGE),
    "a pile among others": lambda rng, n: rng.uniform(0, EDGE, (2, n)) * (rng.random(n) < 0.3),
    "lattice": lambda rng, n: rng.integers(0, np.sqrt(n) + 1, (2, n)) / 2,
    "every scale": lambda rng, n: EDGE * 10 ** rng.uniform(-30, 0, (2, n)),
    "outside": lambda rng, n: rng.normal(size=(2, n)) * 10 ** rng.uniform(0, 17, n),
    "ring": rounded_root_ties,
}


def place(env, layout, seed):
    """Puts each row in the layout, with fewer agents active from row to row."""
    rng, state = np.random.default_rng(seed), env.get_state().exclude("episode").cpu()
    rows, agents = state["x"].shape
    points = torch.tensor(np.stack([LAYOUTS[layout](rng, agents) for _ in range(rows)])).float()
    share = np.resize([1, 0.6, 12 / agents, 1 / agents, 0], (rows, 1))
    state["x"], state["y"] = points.unbind(1)
    state["active"] = torch.from_numpy(rng.random((rows, agents)) < share)
    return state.update(state.select("speed", "acceleration", "tagged").clone().zero_())


def everyone(td, key):
    return torch.cat([td["taggers", key], td["runners", key]], 1).cpu().numpy()


def squared_distances(row, agent, others):
    x, y = row["x"], row["y"]
    return (x[others] - x[agent]) ** 2 + (y[others] - y[agent]) ** 2


def assert_neighbours_exact(env, state, observers):
    # With speeds equal to ids, the speed feature tells who is in each slot.
    nearest, ids = env.config["num_other_agents_observed"], np.arange(state["x"].shape[1])
    state = state.clone().set("speed", torch.from_numpy(ids).float().expand_as(state["x"]))
    seen = everyone(env.set_state(state), "observation")[..., :-1]
    for r, row in enumerate(row.numpy() for row in state):
        for i in observers:
            others = ids[row["active"] & row["active"][i] & (ids != i)]
            order = np.sqrt(squared_distances(row, i, others)).argsort(kind="stable")
            slots = seen[r, i].reshape(7, nearest)
            filled = slots[6] == 1
            assert (slots[2, filled] + i).tolist() == others[order[:nearest]].tolist(), (r, i)
            assert not slots[:, filled.sum() :].any()


def assert_tags_exact(env, state):
    taggers, start = env.config["num_taggers"], env.set_state(state)
    reward = everyone(env.step(start.update(env.rand_action().zero_()))["next"], "reward")[..., 0]
    radius = (env.tagging_distance * env.grid_length).cpu().numpy()
    for r, row in enumerate(row.numpy() for row in env.get_state().exclude("episode").cpu()):
        active, expected = np.flatnonzero(state["active"][r]), np.zeros_like(reward[r])
        chasing = active[active < taggers]
        for runner in active[active >= taggers]:
            distances = np.sqrt(squared_distances(row, runner, chasing))
            if (distances < radius[r]).any():
                expected[runner] = -1
                expected[chasing[distances.argmin()]] += 1
        np.testing.assert_array_equal(reward[r], expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [NOBODY, EVERYBODY, WARPDRIVE, TREE, LONG_LISTS], ids=str)
def test_searches_equal_brute_force(sizes, layout, device):
    agents = sizes[0] + sizes[1]
    env = make(sizes, 6, device, tagging_distance=[0.03, 1, 0.2, 1, 1, 1 / EDGE])
    for seed in range(2 if agents < 200 else 1):
        state = place(env, layout, seed)
        assert_neighbours_exact(env, state, range(agents))
        assert_tags_exact(env, state)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ten_thousand_agents_equal_brute_force(layout, device):
    env = make(HUGE, 1, device, tagging_distance=0.02)
    state = place(env, layout, 0)
    assert_neighbours_exact(env, state, [*range(15), *range(15, 10_000, 67), 9999])
    assert_tags_exact(env, state)


def test_the_ring_has_ties_that_only_the_rounded_root_makes():
    x, y = rounded_root_ties(np.random.default_rng(0), 200).astype(F)
    assert len(np.unique(np.sqrt(x * x + y * y))) < len(np.unique(x * x + y * y))


@pytest.mark.parametrize("edge", [1e-45, 1e-20, 1e18])
def test_any_arena_size_is_searched_safely(edge, device):
    env = make(TREE, 2, device, tagging_distance=0.5)
    state = place(env, "walls and corners", 0)
    env.grid_length = edge
    assert_neighbours_exact(env, state, range(165))
    assert_tags_exact(env, state)


def test_flushing_subnormals_does_not_disturb_a_pile():
    env = make(TREE, 1)
    torch.set_flush_denormal(True)
    try:
        assert_neighbours_exact(env, place(env, "one point", 0), range(165))
    finally:
        torch.set_flush_denormal(False)


def test_one_large_game_is_the_same_on_any_number_of_threads():
    def play(threads):
        torch.set_num_threads(threads)
        return make(HUGE, 1, episode_length=3, max_speed=30, max_acceleration=30).rollout(
            5, **NONSTOP
        )

    before = torch.get_num_threads()
    try:
        assert_same(play(3), play(1))
    finally:
        torch.set_num_threads(before)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [WARPDRIVE, TREE], ids=str)
def test_cuda_kernel_matches_the_cpu(sizes):
    assert_matches_cpu(make(sizes, 1, grid_length=4, tagging_distance=0.05), rows=2)


@pytest.mark.slow
def test_the_tree_compiles_for_the_gpu():
    assert_compiles(make(TREE, 1))


@pytest.mark.slow
def test_warpdrives_configuration_needs_no_local_memory_on_the_gpu():
    usages = assert_compiles(make(WARPDRIVE, 1)).usage.values()
    assert {usage.local_bytes for usage in usages} == {0}
