import pytest
import torch
from torchrl.envs import Compose, EnvBase, InitTracker, RewardSum, StepCounter, TransformedEnv
from torchrl.envs.utils import check_env_specs

from .support import FLAGS, NONSTOP, assert_same, column, reacting


@pytest.mark.parametrize("episode_stats", [False, True])
@pytest.mark.parametrize("num_envs", [1, 5])
def test_specs_describe_the_data(make, num_envs, episode_stats):
    env = make(num_envs=num_envs, episode_stats=episode_stats)
    assert isinstance(env, EnvBase)
    check_env_specs(env)
    for step in env.rollout(9, **NONSTOP).unbind(1):
        for spec, data in (
            (env.full_action_spec, step),
            (env.observation_spec, step),
            (env.observation_spec, step["next"]),
        ):
            assert all(spec[key].is_in(data[key]) for key in spec.keys(True, True))


def test_keys_and_shapes(make, device):
    env = make()
    batch = env.rollout(3, **NONSTOP)
    assert (env.batch_size, batch.batch_size, batch.names) == ((5,), (5, 3), [None, "time"])
    assert set(env.done_keys) == set(FLAGS)
    for flag in FLAGS:
        assert (batch["next", flag].shape, batch["next", flag].dtype) == ((5, 3, 1), torch.bool)
    assert torch.equal(
        batch["next", "done"], batch["next", "terminated"] | batch["next", "truncated"]
    )
    for value in batch.values(True, True):
        assert value.is_contiguous()
        assert value.device.type == device

    groups = {(name,): (len(agents),) for name, agents in env.group_map.items()} or {(): ()}
    players = env.engine.layout.declaration.players or 1
    for prefix, count in groups.items():
        observation, reward = batch[(*prefix, "observation")], batch[("next", *prefix, "reward")]
        shape, dtype = observation.shape[2 + len(count) :], observation.dtype
        assert observation.shape[: 2 + len(count)] == (5, 3, *count)
        assert (len(shape), dtype) == (1, torch.float32) or (len(shape), dtype) == (3, torch.bool)
        assert (reward.shape, reward.dtype) == ((5, 3, *count, players), torch.float32)
    for name, agents in env.group_map.items():
        assert batch[name].batch_size == batch["next", name].batch_size == (5, 3, len(agents))
        assert agents[0] == f"{name.removesuffix('s')}_0"


def with_stat_transforms(env):
    totals = [(*key[:-1], "episode_reward") for key in env.reward_keys if isinstance(key, tuple)]
    reward_sum = RewardSum(
        env.reward_keys, totals or ["episode_reward"], reset_keys=["_reset"] * len(env.reward_keys)
    )
    return TransformedEnv(env, Compose(StepCounter(), InitTracker(), reward_sum))


@pytest.mark.parametrize("reacts", [False, True])
def test_episode_stats_equal_the_transforms(make, reacts):
    env, transformed = make(episode_stats=True), with_stat_transforms(make())
    policy = reacting(env) if reacts else None
    assert_same(env.rollout(14, policy, **NONSTOP), transformed.rollout(14, policy, **NONSTOP))


def test_episode_stats_follow_a_masked_reset(make):
    views = []
    for env in make(episode_stats=True), with_stat_transforms(make()):
        tensordict = env.step_mdp(env.rand_step(env.reset()))
        tensordict["_reset"] = column(env, [1, 0, 0, 1, 0])
        views.append(env.reset(tensordict))
    assert_same(*views)
    assert views[0]["step_count"].flatten().tolist() == [0, 1, 1, 0, 1]
