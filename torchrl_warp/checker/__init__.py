"""Proves an environment against its reference, on every device and by every route."""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from torchrl_warp import registry
from torchrl_warp.checker.compare import Tolerance
from torchrl_warp.checker.original import Original, OriginalMaker, ReadState
from torchrl_warp.checker.report import Report, ScenarioReport
from torchrl_warp.checker.scenario import POOLED, VARIED, Config, Scenario, default_configs
from torchrl_warp.checker.session import Session
from torchrl_warp.checker.verdict import ConsistencyError
from torchrl_warp.core import checks
from torchrl_warp.env.base import Env
from torchrl_warp.runtime.engine import resolve_device

__all__ = ["ConsistencyError", "Original", "Report", "ScenarioReport", "check_consistency"]


def check_consistency(
    env: str | type[Env],
    configs: Mapping[str, Config] | None = None,
    num_envs: int = 6,
    num_episodes: int = 2,
    seed: int | None = 0,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-6,
    devices: Sequence[Any] | None = None,
    policy: Any = None,
    original: Any = None,
    read_state: ReadState | None = None,
) -> Report:
    """Runs every check on every scenario, and returns what was compared.

    Args:
        env: a registered name, or a class.
        configs: constructor arguments by scenario name. If None: the defaults, varied
            parameters and a reset pool. A scenario may have its own `num_envs`, `seed` and
            `policy`.
        num_envs: the rows to run.
        num_episodes: how many episodes every row must end.
        seed: None draws one, which the report or the error gives.
        rtol, atol: how far the kernel's floats may be from the reference's.
        devices: the CPU and, if there is one, the current GPU by default.
        policy: also plays each scenario with it. It finds the rows' state under "state".
        original: what the environment was ported from: a Gymnasium or PettingZoo environment or
            a `tw.Original`, or a function that makes one from a scenario's arguments.
        read_state: gives the state fields of an unwrapped Gymnasium or PettingZoo original.

    Raises:
        ConsistencyError: an `AssertionError` that locates the first difference.
    """
    env_class = registry.lookup(env)
    num_envs = checks.integer("num_envs", num_envs, 1)
    num_episodes = checks.integer("num_episodes", num_episodes, 1)
    seed = secrets.randbits(31) if seed is None else checks.seed(seed)
    tolerance = Tolerance(_checked_tolerance("rtol", rtol), _checked_tolerance("atol", atol))
    if policy is not None and not callable(policy):
        raise TypeError(f"policy must be callable, got {policy!r:.80}")
    if original is None and read_state is not None:
        raise TypeError("read_state needs an `original` to read")
    maker = None if original is None else OriginalMaker.of(original, read_state)
    session = Session(env_class, _checked_devices(devices), has_original=maker is not None)
    # An original may know our parameters by other names, so it gets only what a user has written.
    generated = (VARIED, POOLED) if configs is None else ()
    if configs is None:
        configs = default_configs(env_class, num_envs, seed)
    for name, config in _checked_configs(configs).items():
        rows, own_seed = config.pop("num_envs", num_envs), config.pop("seed", None)
        own_seed = seed if own_seed is None else checks.seed(own_seed)
        own_policy = config.pop("policy") if callable(config.get("policy")) else None
        scenario = Scenario(env_class, name, config, rows, num_episodes, own_seed, tolerance)
        scenario = replace(
            scenario, policy=own_policy, original=None if name in generated else maker
        )
        session.check(scenario)
        if policy is not None and own_policy is None:
            session.check(replace(scenario, name=f"{name}, with the policy", policy=policy))
    return session.report(seed)


def _checked_tolerance(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number, zero or more, got {value!r}")
    return value


def _checked_devices(devices: Any) -> list[torch.device]:
    if devices is None:
        devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    devices = [devices] if isinstance(devices, str | torch.device) else devices
    if not devices:
        raise ValueError("devices is empty, so nothing would be checked")
    return [resolve_device(device) for device in devices]


def _checked_configs(configs: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(configs, Mapping) or not all(
        isinstance(c, Mapping) for c in configs.values()
    ):
        example = {"short": {"episode_length": 10}}
        raise TypeError(f"configs must give arguments by scenario, like {example}, got {configs!r}")
    if not configs:
        raise ValueError("configs is empty, so nothing would be checked")
    for name, config in configs.items():
        if "device" in config:
            raise ValueError(f"scenario {name!r} names a device: pass `devices` instead")
    return {name: dict(config) for name, config in configs.items()}
