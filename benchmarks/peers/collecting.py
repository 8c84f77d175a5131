"""Other libraries on the same task. Each gets the layout and the options that suit it best."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torchrl.envs import EnvBase, PendulumEnv

from benchmarks.harness import routes
from benchmarks.harness.cases import HIDDEN, Case
from benchmarks.harness.timing import Job

GYM_IDS = {
    "Acrobot": "Acrobot-v1",
    "CartPole": "CartPole-v1",
    "MountainCar": "MountainCar-v0",
    "MountainCarContinuous": "MountainCarContinuous-v0",
    "Pendulum": "Pendulum-v1",
}
_MOST_PYTHON_ENVS = 4096  # a loop over Python objects is no faster per step with more


def _jax(device: torch.device) -> Any:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(torch.get_num_threads()))
    import jax

    jax.config.update("jax_default_device", jax.devices(device.type)[0])
    return jax


def _scan_job(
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


def gymnax_scan(case: Case, device: torch.device, steps: int, shards: int = 1) -> Job:
    """Keeps the time-major observations, actions, rewards and flags (and log-probabilities)."""
    jax, rows = _jax(device), case.num_envs // shards
    import gymnax

    env, params = gymnax.make(GYM_IDS[case.env])
    space = env.action_space(params)
    discrete = hasattr(space, "n")
    sizes = (*env.observation_space(params).shape, *HIDDEN, space.n if discrete else 2)
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    layers = [(normal((a, b)) / a**0.5, normal(b)) for a, b in itertools.pairwise(sizes)]

    def act(observation: Any, key: Any) -> tuple[Any, Any]:
        if case.policy == "random" and discrete:
            return jax.random.randint(key, (rows,), 0, space.n), None
        if case.policy == "random":
            return jax.random.uniform(key, (rows, 1), minval=space.low, maxval=space.high), None
        for weight, bias in layers[:-1]:
            observation = jax.numpy.tanh(observation @ weight + bias)
        out = observation @ layers[-1][0] + layers[-1][1]
        if discrete:
            action = jax.random.categorical(key, out)
            return action, jax.numpy.take_along_axis(jax.nn.log_softmax(out), action[:, None], 1)
        noise = jax.random.normal(key, (rows, 1))
        return out[:, :1] + jax.numpy.exp(out[:, 1:]) * noise, -0.5 * noise**2 - out[:, 1:]

    def reset(key: Any) -> Any:
        return jax.vmap(env.reset, (0, None))(jax.random.split(key, rows), params)

    def step(carry: Any, key: Any) -> Any:
        observation, state = carry
        for_policy, for_env = jax.random.split(key)
        action, log_prob = act(observation, for_policy)
        keys = jax.random.split(for_env, rows)
        after, state, *results, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, action, params)
        return (after, state), (observation, action, log_prob, results)

    return _scan_job(jax, reset, step, rows, steps, shards)


def jaxmarl_scan(name: str, case: Case, device: torch.device, steps: int, shards: int = 1) -> Job:
    """An MPE game whose agents each have five actions."""
    jax, rows = _jax(device), case.num_envs // shards
    import jaxmarl

    env = jaxmarl.make(f"MPE_{name}_v3")

    def step(carry: Any, key: Any) -> Any:
        observation, state = carry
        for_policy, for_env = jax.random.split(key)
        drawn = jax.random.randint(for_policy, (env.num_agents, rows), 0, 5)
        action = dict(zip(env.agents, drawn, strict=True))
        after, state, *results, _ = jax.vmap(env.step)(
            jax.random.split(for_env, rows), state, action
        )
        return (after, state), (observation, action, results)

    def reset(key: Any) -> Any:
        return jax.vmap(env.reset)(jax.random.split(key, rows))

    return _scan_job(jax, reset, step, rows, steps, shards)


def vmas_simple_tag(case: Case, device: torch.device, steps: int) -> Job:
    import vmas

    env = vmas.make_env("simple_tag", case.num_envs, device=device, continuous_actions=False)
    actions = env.get_random_actions()
    return Job(lambda: env.step(actions), case.num_envs)


def _vector_job(env: Any, space: Any, rows: int) -> Job:
    """Steps only: the actions are drawn beforehand, and no batch is kept."""
    from gymnasium.vector.utils import batch_space

    batched = batch_space(space, rows)
    actions = itertools.cycle([batched.sample().astype(space.dtype) for _ in range(64)])
    env.reset()
    return Job(lambda: env.step(next(actions)), rows)


def gymnasium_vector(case: Case, device: torch.device, steps: int) -> Job:
    import gymnasium

    name = GYM_IDS[case.env]
    vectorised = gymnasium.spec(name).vector_entry_point is not None
    rows = case.num_envs if vectorised else min(case.num_envs, _MOST_PYTHON_ENVS)
    env = gymnasium.make_vec(name, rows)
    return _vector_job(env, env.single_action_space, rows)


def envpool_sync(case: Case, device: torch.device, steps: int) -> Job:
    import envpool

    rows = min(case.num_envs, _MOST_PYTHON_ENVS)
    env = envpool.make_gymnasium(GYM_IDS[case.env], num_envs=rows)
    return _vector_job(env, env.action_space, rows)


def torchrl_pendulum(route: Callable, case: Case, device: torch.device, steps: int) -> Job:
    """Without a time limit, so that it never pays for a transform or a reset."""
    single, shape = PendulumEnv(device=device), torch.Size([case.num_envs])
    env = PendulumEnv.__new__(PendulumEnv)
    EnvBase.__init__(env, device=device, batch_size=shape)  # its own constructor takes no batch
    for name in ("observation_spec", "state_spec", "action_spec", "reward_spec", "done_spec"):
        spec = getattr(single, name)
        setattr(env, name, spec.expand(*shape, *spec.shape))
    env.set_seed(0)
    return route(env.set_spec_lock_(), None, steps)


def peers_for(case: Case, device: torch.device) -> Iterator[tuple[str, Callable[..., Job]]]:
    cores = torch.get_num_threads() if device.type == "cpu" else 1
    random = case.policy == "random"

    def scans(name: str, scan: Callable[..., Job]) -> Iterator[tuple[str, Callable[..., Job]]]:
        yield name, scan
        if 1 < cores <= case.num_envs:
            yield f"{name}, pmap over cores", partial(scan, shards=cores)

    if case.env in GYM_IDS:
        yield from scans("gymnax scan", gymnax_scan)
    if case.env in GYM_IDS and random:
        yield "Gymnasium vector", gymnasium_vector
        yield "EnvPool", envpool_sync
    if case.env == "Pendulum" and random:
        for name in ("step_and_maybe_reset", "stock Collector"):
            yield f"PendulumEnv, {name}", partial(torchrl_pendulum, routes.ROUTES[name])
    if case.env == "SimpleSpread" and random:
        yield from scans("JaxMARL scan", partial(jaxmarl_scan, "simple_spread"))
    agents = case.config.get("num_taggers", 0), case.config.get("num_runners", 0)
    if case.env == "TagContinuous" and agents == (3, 1) and random:  # similar games, not the same
        yield from scans("JaxMARL simple_tag", partial(jaxmarl_scan, "simple_tag"))
        yield "VMAS simple_tag", vmas_simple_tag
