"""`tw.Collector` against the stock collector, option by option."""

import pytest
import torch
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import ActionDiscretizer, PendulumEnv, RewardScaling, StepCounter, TransformedEnv

import torchrl_warp as tw

from .support import IDS, NONSTOP, assert_same, collect, reacting

FRAMES = {"frames_per_batch": 15, "total_frames": 60}


def pair(make, random=False, **options):
    """Ours and the stock one. The stock `policy=None` draws from torch, so it gets a stand-in."""
    env, twin, options = make(), make(), FRAMES | options
    policy = None if random else reacting(env)
    stand_in = policy or (lambda tensordict: twin.rand_action(tensordict))
    return tw.Collector(env, policy, **options), Collector(twin, stand_in, **options)


def assert_same_batches(ours, stock):
    count = 0
    for got, expected in zip(ours, stock, strict=True):
        assert_same(got, expected)
        assert (got.names, got.device) == (expected.names, expected.device)
        count += 1
    assert count


def mark(batch):
    return batch.set("marked", batch["next", "done"].float())


OPTIONS = [
    {},
    {"frames_per_batch": 5},
    {"init_random_frames": 30},
    {"reset_at_each_iter": True},
    {"set_truncated": True},
    {"set_truncated": True, "reset_at_each_iter": True, "return_same_td": True},
    {"return_same_td": True},
    {"return_same_td": True, "postproc": mark},
    {"use_buffers": False},
    {"use_buffers": False, "set_truncated": True, "init_random_frames": 15},
    {"compact_obs": True},
    {"compact_obs": True, "use_buffers": False},
    {"postproc": mark},
    {"split_trajs": True},
    {"track_traj_ids": False},
    {"storing_device": "cpu"},
    {"trajs_per_batch": 4, "traj_format": "cat"},
    {"trajs_per_batch": 4, "traj_format": "padded"},
]


@pytest.mark.filterwarnings("ignore:split_trajs=True")
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "default")
def test_options_on_the_fast_path(make, options):
    for random in False, True:
        ours, stock = pair(make, random, **options)
        assert ours.slow_path_reason is None
        assert_same_batches(ours, stock)


def test_batches_are_contiguous_and_keep_episode_stats(make):
    ours, stock = pair(lambda: make(episode_stats=True))
    assert ours.slow_path_reason is None
    for batch, expected in zip(ours, stock, strict=True):
        assert_same(batch, expected)
        assert all(value.is_contiguous() for value in batch.values(True, True))


@pytest.mark.parametrize("random", [False, True])
def test_max_frames_per_traj(make, random):
    ours, stock = pair(make, random, max_frames_per_traj=2)
    assert ours.slow_path_reason is None
    assert_same_batches(ours, stock)


def test_transforms_are_applied(make):
    env = make()
    scaled = TransformedEnv(make(), RewardScaling(0, 2, env.reward_keys))
    batch = collect(tw.Collector(scaled, **FRAMES))
    expected = env.rollout(12, **NONSTOP)
    for key in env.reward_keys:
        assert torch.equal(batch["next"][key], 2 * expected["next"][key])


def test_a_transform_may_end_episodes(make):
    env = TransformedEnv(make(), StepCounter(2))
    assert collect(tw.Collector(env, **FRAMES))["next", "step_count"].max() == 2


def test_random_actions_follow_a_transform_that_changes_them(device):
    def make():
        env = tw.make("Pendulum", 5, seed=0, episode_length=4, device=device)
        return TransformedEnv(env, ActionDiscretizer(4))

    for batch in (
        make().rollout(12, **NONSTOP),
        collect(tw.Collector(make(), **FRAMES)),
        collect(Collector(make(), **FRAMES)),
    ):
        assert set(batch["action"].flatten().tolist()) <= {0, 1, 2, 3}
        torques = (batch["action"] - 1.5).reshape(5, 12, 1).unbind(1)
        expected = make().base_env.rollout(12, actions=torques, **NONSTOP)
        assert torch.equal(batch["next", "observation"], expected["next", "observation"])


@pytest.mark.parametrize(
    "options",
    [{}, {"extend_buffer": False}, {"init_random_frames": 15}, {"replay_write_mode": "trajectory"}],
    ids=lambda options: "-".join(options) or "default",
)
def test_replay_buffers(make, options):
    stored = []
    for collector_class in tw.Collector, Collector:
        ndim = 2 if options.keys() <= {"init_random_frames"} else 1
        buffer = ReplayBuffer(storage=LazyTensorStorage(200, ndim=ndim))
        env = make()
        collector = collector_class(env, reacting(env), replay_buffer=buffer, **FRAMES, **options)
        assert all(item is None for item in collector)
        assert len(buffer)
        stored.append(buffer[:])
    assert_same(*stored)


@pytest.mark.parametrize("index", [None, [0, 3]])
@pytest.mark.parametrize("random", [False, True])
def test_reset_between_batches(make, random, index):
    collectors = pair(make, random)
    for got, expected in zip(*collectors, strict=True):
        assert_same(got, expected)
        for collector in collectors:
            collector.reset(index)


def test_set_seed_between_batches(make):
    collectors = pair(make, True)
    for got, expected in zip(*collectors, strict=True):
        assert_same(got, expected)
        for collector in collectors:
            collector.set_seed(7)


@pytest.mark.parametrize("use_buffers", [True, False])
def test_fake_tensordict(make, use_buffers):
    ours, stock = pair(make, use_buffers=use_buffers, set_truncated=True)
    assert_same(ours.fake_tensordict(), stock.fake_tensordict())
    assert_same_batches(ours, stock)


def test_a_policy_factory_that_gives_none_means_random_actions(make):
    batch = collect(tw.Collector(make(), policy_factory=lambda: None, **FRAMES))
    assert_same(batch.exclude("collector"), make().rollout(12, **NONSTOP))


def test_another_librarys_environment_takes_torchrls_loop():
    batches = []
    for collector_class in tw.Collector, Collector:
        torch.manual_seed(0)
        collector = collector_class(
            PendulumEnv(seed=0), lambda td: td.set("action", torch.ones(1)), **FRAMES
        )
        batches.append(collect(collector))
    assert_same(*batches)


def test_hooks_run_once_a_batch(make):
    calls = []
    hooks = {"pre_collect_hook": lambda: calls.append(0), "post_collect_hook": calls.append}
    batches = list(tw.Collector(make(), **FRAMES, **hooks))
    assert calls[::2] == [0] * 4
    assert all(seen is batch for seen, batch in zip(calls[1::2], batches, strict=True))


def test_an_environment_may_come_from_a_factory(make):
    batch = collect(tw.Collector(make, **FRAMES))
    assert_same(batch.exclude("collector"), make().rollout(12, **NONSTOP))


def test_collection_goes_on_after_a_policy_fails(make):
    env = make(episode_stats=True, episode_length=50)
    act, calls = reacting(env), []

    def policy(tensordict):
        calls.append(0)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return act(tensordict)

    collector = tw.Collector(env, policy, **FRAMES)
    first = next(iter(collector))
    with pytest.raises(KeyboardInterrupt):
        next(iter(collector))
    view = env.set_state(env.get_state())
    second = next(iter(collector))
    assert_same(second[:, 0].select(*view.keys(True, True)), view)
    assert second[IDS].min() > first[IDS].max()


def test_ids_go_past_32_bits(make):
    collector = tw.Collector(make(), **FRAMES)
    state = collector.state_dict()
    state["traj_pool"]["traj_id"] = torch.tensor(2**31 - 2)
    collector.load_state_dict(state)
    ids = collect(collector)[IDS]
    assert ids.max() > 2**31
    assert (ids.diff(dim=1) >= 0).all()


def test_a_batch_too_large_is_refused_at_once(make):
    with pytest.raises(MemoryError, match=r"frames_per_batch.*[\d,]+ bytes"):
        tw.Collector(make(), frames_per_batch=5 * 10**13)
