"""An MLP, a GRU and a small CNN inside a JAX scan over gymnax."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.harness.timing import Job
from benchmarks.peers.scans import jax_on, mlp, scan_job

STEPS, WIDTH, CHANNELS = 32, 64, 16
ENVS = {  # ours, and gymnax's
    "MLP": ("CartPole", "CartPole-v1"),
    "GRU": ("CartPole", "CartPole-v1"),
    "CNN": ("MinAtarBreakout", "Breakout-MinAtar"),
}

Network = Callable[[Any, Any], tuple[Any, Any]]  # observation, memory -> logits, memory


def _weights(*shape: int) -> np.ndarray:
    scale = np.prod(shape[:-1]) ** -0.5
    return (np.random.default_rng(0).standard_normal(shape) * scale).astype(np.float32)


def _mlp(jax: Any, shape: tuple[int, ...], choices: int) -> Network:
    network = mlp(jax, shape[0], choices)
    return lambda observation, memory: (network(observation), memory)


def _gru(jax: Any, shape: tuple[int, ...], choices: int) -> Network:
    inward, recurrent = _weights(shape[0], 3 * WIDTH), _weights(WIDTH, 3 * WIDTH)
    bias, head = _weights(3 * WIDTH), _weights(WIDTH, choices)

    def network(observation: Any, memory: Any) -> tuple[Any, Any]:
        new = jax.numpy.split(observation @ inward + bias, 3, -1)
        old = jax.numpy.split(memory @ recurrent + bias, 3, -1)
        reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        memory = keep * memory + (1 - keep) * jax.numpy.tanh(new[2] + reset * old[2])
        return memory @ head, memory

    return network


def _cnn(jax: Any, shape: tuple[int, ...], choices: int) -> Network:
    filters, head = _weights(3, 3, shape[2], CHANNELS), _weights(WIDTH, choices)
    dense = _weights((shape[0] - 2) * (shape[1] - 2) * CHANNELS, WIDTH)
    order = "NHWC", "HWIO", "NHWC"

    def network(image: Any, memory: Any) -> tuple[Any, Any]:
        x = jax.lax.conv_general_dilated(image, filters, (1, 1), "VALID", dimension_numbers=order)
        x = jax.nn.relu(x + _weights(CHANNELS)).reshape(len(x), -1)
        return jax.nn.relu(x @ dense + _weights(WIDTH)) @ head, memory

    return network


def gymnax_scan(kind: str, num_envs: int, device: torch.device, shards: int = 1) -> Job:
    """Keeps observations, actions, log-probabilities, rewards and flags, but not the memory."""
    jax, rows = jax_on(device), num_envs // shards
    import gymnax

    env, params = gymnax.make(ENVS[kind][1])
    build = {"MLP": _mlp, "GRU": _gru, "CNN": _cnn}[kind]
    network = build(jax, env.observation_space(params).shape, env.action_space(params).n)

    def reset(key: Any) -> Any:
        memory = jax.numpy.zeros((rows, WIDTH if kind == "GRU" else 0))
        return *jax.vmap(env.reset, (0, None))(jax.random.split(key, rows), params), memory

    def step(carry: Any, key: Any) -> Any:
        observation, state, memory = carry
        for_policy, for_env = jax.random.split(key)
        logits, memory = network(observation, memory)
        action = jax.random.categorical(for_policy, logits)
        log_prob = jax.numpy.take_along_axis(jax.nn.log_softmax(logits), action[:, None], 1)
        keys = jax.random.split(for_env, rows)
        after, state, *results, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, action, params)
        memory = memory * ~results[1][:, None]
        return (after, state, memory), (observation, action, log_prob, results)

    return scan_job(jax, reset, step, rows, STEPS, shards)
