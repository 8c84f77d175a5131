"""Compares the fast paths under transforms with TorchRL's own loop."""

import functools

import torch
from contract.support import NONSTOP, collect
from torchrl.collectors import Collector
from torchrl.envs import Compose, EnvBase, TransformedEnv

import torchrl_warp as tw

ROWS, STEPS = 37, 7


def wrapped(transforms, name="CartPole", device="cpu", **config):
    """`transforms` makes a list, since a transform can belong to one environment only."""
    env = tw.make(name, ROWS, seed=0, device=device, **{"episode_length": 12, **config})
    return TransformedEnv(env, Compose(*transforms()))


def assert_close(actual, expected):
    """Flags, counts and ids exactly, and floats to rounding."""
    assert actual.batch_size == expected.batch_size
    assert set(actual.keys(True, True)) == set(expected.keys(True, True))
    for key, value in expected.items(True, True):
        torch.testing.assert_close(
            actual[key], value, check_device=False, msg=lambda text, key=key: f"{key}: {text}"
        )


def _random_actions(env, tensordict):
    """The stock `policy=None` would draw from torch's generator."""
    return env.rand_action(tensordict)


def assert_as_in_torchrl(make, policy_for=lambda env: None, between=lambda env: None, **options):
    """Collects three batches and a rollout on both routes. Returns our collector."""
    results = []
    for kind in Collector, tw.Collector:
        env = make()
        torch.manual_seed(0)
        policy = policy_for(env)
        stand_in = functools.partial(_random_actions, env) if kind is Collector else None
        collector = kind(
            env,
            policy or stand_in,
            trust_policy=True,
            frames_per_batch=ROWS * STEPS,
            total_frames=3 * ROWS * STEPS,
            post_collect_hook=lambda _, env=env: between(env),
            auto_register_policy_transforms=False,
            **options,
        )
        batches = collect(collector)
        roll = EnvBase.rollout if kind is Collector else TransformedEnv.rollout
        with torch.no_grad():
            rollouts = [roll(env, 2 * STEPS, policy, **NONSTOP), roll(env, 30, policy)]
        results.append((batches, *rollouts, env.transform.state_dict()))
    (*expected, expected_state), (*actual, state) = results
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)
    torch.testing.assert_close(state, expected_state)
    assert collector.slow_path_reason is None
    return collector
