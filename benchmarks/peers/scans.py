"""What the JAX peers share: a jitted scan over a batch of steps, and MLPActor's network."""

import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness.cases import HIDDEN
from benchmarks.harness.timing import Job


def jax_on(device: torch.device) -> Any:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(torch.get_num_threads()))
    import jax

    jax.config.update("jax_default_device", jax.devices(device.type)[0])
    return jax


def scan_job(
    jax: Any, reset: Callable, step: Callable, num_envs: int, steps: int, shards: int
) -> Job:
    """Jits `steps` of `step(carry, key) -> (carry, transition)`, on `shards` CPU devices."""

    def collect(carry: Any, key: Any) -> Any:
        key, *_ = keys = jax.random.split(key, 2)
        carry, batch = jax.lax.scan(step, carry, jax.random.split(keys[1], steps))
        return carry, key, batch

    transform = jax.jit if shards == 1 else jax.pmap
    key = jax.random.key(0) if shards == 1 else jax.random.split(jax.random.key(0), shards)
    carry, compiled = transform(reset)(key), transform(collect)

    def call() -> Any:
        nonlocal carry, key
        carry, key, batch = jax.block_until_ready(compiled(carry, key))
        return batch

    return Job(call, num_envs * shards * steps)


def mlp(jax: Any, inputs: int, outputs: int) -> Callable[[Any], Any]:
    """A tanh network of rows of observations, which it flattens."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    sizes = itertools.pairwise((inputs, *HIDDEN, outputs))
    *hidden, last = [(normal((a, b)) / a**0.5, normal(b)) for a, b in sizes]

    def network(observation: Any) -> Any:
        x = observation.reshape(len(observation), -1)
        for weight, bias in hidden:
            x = jax.numpy.tanh(x @ weight + bias)
        return x @ last[0] + last[1]

    return network


def chooser(jax: Any, policy: str, inputs: int, choices: int) -> Callable[[Any, Any], Any]:
    """From observations and a key to discrete actions, and an MLP's log-probabilities."""
    network = mlp(jax, inputs, choices)

    def choose(observation: Any, key: Any) -> Any:
        if policy == "random":
            return jax.random.randint(key, observation.shape[:1], 0, choices), None
        logits = network(observation)
        action = jax.random.categorical(key, logits)
        return action, jax.numpy.take_along_axis(jax.nn.log_softmax(logits), action[:, None], 1)

    return choose
