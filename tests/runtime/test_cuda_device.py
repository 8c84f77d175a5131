"""What only a GPU can show. All of these skip without one."""

import contextlib

import pytest
import torch
from cuda_emulation.probes import Ballot, Tape
from matrix import representatives

import torchrl_warp as tw

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "cuda"
KERNELS = {
    "warp_teams": (Ballot, {}),
    "block_teams": (Ballot, {"voters": 39}),
    "large_row": (Tape, {}),
    "much_shared_memory": ("TagGridWorld", {"num_taggers": 60}),
    "global_memory": ("TagGridWorld", {"num_taggers": 130}),
}


def make(kernel, device, rows=70):
    env, config = KERNELS.get(kernel, (kernel, {}))
    return tw.make(env, rows, device=device, seed=0, episode_length=4, **config)


def assert_same_bits(got, expected):
    assert got.batch_size == expected.batch_size
    assert set(got.keys(True, True)) == set(expected.keys(True, True))
    for key, value in expected.items(True, True):
        assert (
            got[key].detach().cpu().numpy().tobytes() == value.detach().cpu().numpy().tobytes()
        ), key


def stepped(env, start, steps):
    for _ in range(steps):
        _, start = env.step_and_maybe_reset(env.rand_action(start))
    return start.exclude(*env.action_keys)


@pytest.mark.parametrize("kernel", [*representatives(), *KERNELS])
def test_rollout_has_the_same_bits(kernel):
    gpu, cpu = (make(kernel, d).rollout(10, break_when_any_done=False) for d in (GPU, "cpu"))
    assert_same_bits(gpu, cpu)


@pytest.mark.parametrize("name", representatives())
@torch.no_grad()
def test_actor_has_the_same_bits(name):
    def rollout(env):
        assert actor.to(env.device).unfused_reason(env) is None
        return env.rollout(10, actor, break_when_any_done=False)

    actor = tw.MLPActor(make(name, "cpu"))
    assert_same_bits(rollout(make(name, GPU)), rollout(make(name, "cpu")))


@contextlib.contextmanager
def syncs_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("kernel", ["Pendulum", "TagGridWorld", "global_memory"])
class TestSteps:
    @pytest.fixture
    def expected(self, kernel):
        env = make(kernel, "cpu")
        return stepped(env, env.reset(), 6)

    def test_make_no_host_sync(self, kernel, expected):
        env = make(kernel, GPU)
        start = env.reset()
        with syncs_forbidden():
            got = stepped(env, start, 6)
        assert_same_bits(got, expected)

    def test_follow_a_side_stream(self, kernel, expected):
        env, stream = make(kernel, GPU), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            assert_same_bits(stepped(env, env.reset(), 6), expected)

    def test_replay_in_a_graph(self, kernel, expected):
        env, graph = make(kernel, GPU), torch.cuda.CUDAGraph()
        start = env.reset()
        with torch.cuda.graph(graph):
            got = stepped(env, start, 2)
        for _ in range(3):
            graph.replay()
        assert_same_bits(got, expected)


def test_bad_action_raises_and_the_process_carries_on():
    env = make("Pendulum", GPU)
    start = env.rand_action(env.reset())
    before = env.get_state()
    start["action"][5] = torch.nan
    env.step(start)
    with pytest.raises(ValueError, match="row 5"):
        env.get_state()
    assert_same_bits(env.get_state()[5], before[5])
    assert env.rollout(3)["next", "reward"].isfinite().all()


@pytest.mark.parametrize("storing_device", ["cpu", GPU])
@pytest.mark.parametrize("policy_device", ["cpu", GPU])
@pytest.mark.parametrize("env_device", ["cpu", GPU])
def test_every_mix_of_devices(env_device, policy_device, storing_device):
    def policy(tensordict):
        return tensordict.set("action", -tensordict["observation"][:, 2:])

    def collect(env, **devices):
        return next(iter(tw.Collector(env, policy, frames_per_batch=700, **devices)))

    devices = {"policy_device": policy_device, "storing_device": storing_device}
    got = collect(make("Pendulum", env_device), **devices)
    assert got.device.type == storing_device
    assert_same_bits(got, collect(make("Pendulum", "cpu")))
