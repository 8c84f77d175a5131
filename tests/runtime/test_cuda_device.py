"""What only a GPU can show. All of these skip without one."""

import contextlib

import pytest
import torch
from contract.support import NONSTOP, collect
from cuda_emulation.probes import Ballot, Tape
from matrix import representatives
from torchrl import envs
from torchrl.collectors import Collector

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


def make(kernel, device, rows=70, **options):
    env, config = KERNELS.get(kernel, (kernel, {}))
    return tw.make(env, rows, device=device, seed=0, episode_length=4, **config, **options)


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
@pytest.mark.parametrize("rows", [1, 37, 300])
def test_rollout_has_the_same_bits(kernel, rows):
    gpu, cpu = (make(kernel, d, rows, reset_pool_size=rows % 2 * 5) for d in (GPU, "cpu"))
    assert_same_bits(gpu.rollout(40, **NONSTOP), cpu.rollout(40, **NONSTOP))
    assert_same_bits(gpu.get_state(), cpu.get_state())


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
            env.step(env.rand_action().double().set("_step", ~got["done"]))
        assert_same_bits(got, expected)

    def test_follow_a_side_stream(self, kernel, expected):
        env, stream = make(kernel, GPU), torch.cuda.Stream()
        start, wanted = env.reset(), env.rand_action()
        actions = wanted.clone().zero_()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            busy = torch.ones(4096, 4096, device=GPU)
            for _ in range(20):  # a kernel on another stream would overtake this, and read zeros
                busy @ busy
            _, start = env.step_and_maybe_reset(start.update(actions.update_(wanted)))
        # Back on the first stream, the environment itself must wait for the second.
        assert_same_bits(stepped(env, start, 5), expected)

    def test_replay_in_a_graph(self, kernel, expected):
        env, graph = make(kernel, GPU), torch.cuda.CUDAGraph()
        start = env.reset()
        with torch.cuda.graph(graph):
            got = stepped(env, start, 2)
        for _ in range(3):
            graph.replay()
        assert_same_bits(got, expected)


def test_transforms_have_the_same_bits():
    def rollout(device):
        norm = envs.ObservationNorm(0.5, 3.0, ["observation"], standard_normal=True)
        frames = envs.CatFrames(3, -1, ["observation"])
        stack = envs.Compose(norm, frames, envs.StepCounter(3), envs.RewardSum())
        return envs.TransformedEnv(make("Pendulum", device), stack).rollout(20, **NONSTOP)

    assert_same_bits(rollout(GPU), rollout("cpu"))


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
@pytest.mark.parametrize("options", [{}, {"return_same_td": True}, {"use_buffers": False}])
@pytest.mark.parametrize("moves", [False, True])
def test_every_mix_of_devices(env_device, policy_device, storing_device, options, moves):
    def policy(tensordict):
        return tensordict.set("action", -tensordict["observation"][:, 2:])

    def batches(kind, env, **settings):
        return collect(kind(env, policy, frames_per_batch=700, total_frames=2100, **settings))

    devices = {"policy_device": policy_device, "storing_device": storing_device}
    devices |= {"env_device": env_device} if moves else {}
    expected = batches(tw.Collector, make("Pendulum", "cpu"))
    for kind in [tw.Collector] if options else [tw.Collector, Collector]:
        got = batches(kind, make("Pendulum", "cpu" if moves else env_device), **devices, **options)
        assert got.device.type == storing_device
        assert_same_bits(got, expected)
