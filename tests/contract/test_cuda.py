"""What only a GPU can show."""

import contextlib
import itertools

import pytest
import torch
from torchrl.collectors import Collector

import torchrl_warp as tw

from .support import NONSTOP, assert_same, collect, future, reacting, stagger

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("rows", [1, 37, 300])
def test_the_gpu_gives_the_cpus_bits(case, rows):
    config = {"num_envs": rows, "episode_stats": True, "reset_pool_size": rows % 2 * 5}
    on_gpu, on_cpu = case(device="cuda", **config), case(device="cpu", **config)
    assert_same(on_gpu.rollout(40, **NONSTOP), on_cpu.rollout(40, **NONSTOP))
    assert_same(on_gpu.get_state(), on_cpu.get_state())


@contextlib.contextmanager
def no_host_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_step_makes_no_host_sync(case):
    env = case(device="cuda")
    tensordict = env.reset()
    mask = torch.ones(5, dtype=torch.bool, device="cuda")
    with no_host_sync():
        for _ in range(6):
            _, tensordict = env.step_and_maybe_reset(env.rand_action(tensordict))
        last = env.step(env.rand_action().double().set("_step", mask))
    assert_same(last["next"], case(device="cpu").rollout(7, **NONSTOP)["next"][:, -1])


def test_work_goes_to_the_current_stream(case):
    env, stream = case(device="cuda"), torch.cuda.Stream()
    start = env.reset()
    wanted = env.rand_action()
    actions = wanted.clone().zero_()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        busy = torch.ones(4096, 4096, device="cuda")
        for _ in range(20):  # a kernel on another stream would overtake this, and read zeros
            busy @ busy
        after = env.step(start.update(actions.update_(wanted)))["next"]
    stream.synchronize()
    assert_same(after, case(device="cpu").rollout(1)["next"][:, 0])


def test_a_step_replays_from_a_cuda_graph(case):
    env = case(device="cuda")
    stagger(env)
    state, expected = env.get_state(), future(env)
    current = env.set_state(state)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        transition, following = env.step_and_maybe_reset(env.rand_action(current.copy()))
        transition = transition.clone()
        current.update_(following.select(*current.keys(True, True)))
    for step in expected.unbind(1):
        graph.replay()
        assert_same(transition, step)


@pytest.mark.parametrize(
    ("env_device", "policy_device", "storing_device"),
    list(itertools.product(["cpu", "cuda:0"], repeat=3)),
)
@pytest.mark.parametrize("options", [{}, {"return_same_td": True}, {"use_buffers": False}])
def test_devices_may_be_mixed(case, env_device, policy_device, storing_device, options):
    frames = {"frames_per_batch": 15, "total_frames": 45}
    expected = collect(Collector(case(device="cpu"), reacting(case(device="cpu")), **frames))
    collector = tw.Collector(
        case(device="cpu"),
        reacting(case(device=policy_device)),
        env_device=env_device,
        policy_device=policy_device,
        storing_device=storing_device,
        **frames,
        **options,
    )
    batch = collect(collector)
    assert batch.device == torch.device(storing_device)
    assert_same(batch, expected)


def test_a_bad_action_is_raised_once_and_the_process_carries_on(case):
    env = case(device="cuda")
    tensordict = env.rand_action(env.reset())
    action = tensordict[env.action_keys[0]]
    action[3] = torch.nan if action.is_floating_point() else -1
    env.step(tensordict)
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match="row 3"):
        env.rand_step()
    env.set_seed(0)
    assert_same(env.rollout(6, **NONSTOP), case(device="cpu").rollout(6, **NONSTOP))
