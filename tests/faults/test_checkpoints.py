"""Checkpoints outlive their process and their release, and wrong ones change nothing."""

import copy
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
from contract.support import assert_same
from matrix import BUILT_IN
from tensordict.nn import TensorDictModule
from torchrl.envs import RewardSum

import torchrl_warp as tw

VERSION_1 = Path(__file__).parents[1] / "data/checkpoints_v1"


def collector_of(name, seed, device="cpu"):
    env = tw.make(name, 2, device=device, seed=seed, episode_length=5, reset_pool_size=seed)
    return tw.Collector(env, frames_per_batch=2 * 7)  # each batch ends in mid-episode


def acting_collector(seed, device):
    env = tw.make("Pendulum", 2, device=device, seed=seed, episode_length=5)
    return tw.Collector(env, tw.MLPActor(env), frames_per_batch=2 * 7)


def collectors(seed, device):
    return [acting_collector(seed, device), *(collector_of(n, seed, device) for n in BUILT_IN)]


def resume(path, device):
    batches = []
    for collector, state in zip(
        collectors(0, device), torch.load(path, weights_only=True), strict=True
    ):
        collector.load_state_dict(state)
        batches.append(next(iter(collector)).to_dict())
    torch.save(batches, path)


def test_a_new_process_continues_bit_for_bit(tmp_path, device):
    running, path = collectors(3, device), tmp_path / "collectors.pt"
    for collector in running:
        next(iter(collector))
    torch.save([collector.state_dict() for collector in running], path)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(resume, path, device).result()
    for collector, resumed in zip(running, torch.load(path), strict=True):
        torch.testing.assert_close(resumed, next(iter(collector)).to_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", sorted(path.stem for path in VERSION_1.glob("*.pt")))
def test_version_1_checkpoints_still_open(name, device):
    """Never remake these files: they stand for the ones that users hold."""
    saved = torch.load(VERSION_1 / f"{name}.pt", weights_only=True)
    env, collector = tw.make(name, 2, device=device), collector_of(name, 0, device)
    env.load_state_dict(saved["env"])
    collector.load_state_dict(saved["collector"])
    batch = next(iter(collector))
    assert_same(env.set_state(env.get_state()), batch[:, 0].select(*env.reset().keys(True, True)))
    for key, expected in saved["next_batch"].items():
        assert torch.equal(batch[key].cpu(), expected), key


def trained(*, name="Pendulum", num_envs=2, width=4, transform=None, seed=0, **config):
    env = tw.make(name, num_envs, device="cpu", seed=seed, **config)
    inputs = env.observation_spec["observation"].shape[-1]
    layers = torch.nn.Linear(inputs, 4), torch.nn.Linear(4, width), torch.nn.Linear(width, 1)
    policy = TensorDictModule(torch.nn.Sequential(*layers), ["observation"], ["action"])
    env = env if transform is None else env.append_transform(transform())
    collector = tw.Collector(env, policy, frames_per_batch=6 * num_envs)
    next(iter(collector))
    return collector


def edited(edit):
    state = trained().state_dict()
    edit(state)
    return state


WRONG = {
    "environment": lambda: trained(name="MountainCarContinuous").state_dict(),
    "num_envs": lambda: trained(num_envs=3).state_dict(),
    "has shape": lambda: trained(width=5).state_dict(),
    "episode_reward": lambda: trained(transform=RewardSum).state_dict(),
    "format version": lambda: edited(lambda state: state["base_env"].update(format_version=2)),
    "theta": lambda: edited(lambda state: state["base_env"]["state"]["theta"].fill_(torch.nan)),
    "policy_state_dict": lambda: edited(lambda state: state.pop("policy_state_dict")),
    "frames": lambda: edited(lambda state: state.pop("frames")),
    "not saved by": lambda: tw.make("Pendulum", 2).state_dict(),
}


@pytest.mark.parametrize("cause", WRONG)
def test_wrong_checkpoint_is_refused_before_anything_changes(cause):
    collector, twin = trained(seed=1), trained(seed=2)
    twin.load_state_dict(copy.deepcopy(collector.state_dict()))
    with pytest.raises(ValueError, match=cause):
        collector.load_state_dict(WRONG[cause]())
    assert_same(next(iter(collector)), next(iter(twin)))
