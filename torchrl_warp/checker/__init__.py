"""Proves an environment against its reference, on every device and by every route."""

import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torchrl_warp import registry
from torchrl_warp.checker import against_reference, bounds, determinism, postprocs, routes, trace
from torchrl_warp.checker.compare import Tolerance
from torchrl_warp.checker.report import Report, ScenarioReport
from torchrl_warp.checker.scenario import Config, Scenario, default_configs
from torchrl_warp.checker.verdict import ConsistencyError, Judge
from torchrl_warp.core import checks
from torchrl_warp.env.base import Env
from torchrl_warp.kernels.layout import FLAGS
from torchrl_warp.runtime.engine import resolve_device

__all__ = ["ConsistencyError", "Report", "ScenarioReport", "check_consistency"]

_REFERENCE, _BOOKS, _DEVICES = "reference against kernel", "episode books", "CPU against CUDA"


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
) -> Report:
    """Runs every check on every scenario, and returns what was compared.

    Args:
        env: a registered name, or a class.
        configs: constructor arguments by scenario name. If None: the defaults, varied
            parameters and a reset pool. A scenario may have its own `num_envs` and `seed`.
        num_envs: the rows to run.
        num_episodes: how many episodes every row must end.
        seed: None draws one, which the report or the error gives.
        rtol, atol: how far the kernel's floats may be from the reference's.
        devices: the CPU and, if there is one, the current GPU by default.

    Raises:
        ConsistencyError: an `AssertionError` that locates the first difference.
    """
    env_class = registry.lookup(env)
    num_envs = checks.integer("num_envs", num_envs, 1)
    num_episodes = checks.integer("num_episodes", num_episodes, 1)
    seed = secrets.randbits(31) if seed is None else checks.seed(seed)
    tolerance = Tolerance(_checked_tolerance("rtol", rtol), _checked_tolerance("atol", atol))
    places = _checked_devices(devices)
    if configs is None:
        configs = default_configs(env_class, num_envs, seed)

    reports, skipped = {}, {}
    for name, config in _checked_configs(configs).items():
        rows, own_seed = config.pop("num_envs", num_envs), config.pop("seed", None)
        own_seed = seed if own_seed is None else own_seed
        scenario = Scenario(env_class, name, config, rows, num_episodes, own_seed, tolerance)
        reports[name] = _check_scenario(scenario, places)

    if any(report.largest_error is None for report in reports.values()):
        skipped[_REFERENCE] = f"{env_class.__name__} has no reference"
    if len({device.type for device in places}) < 2:
        has_gpu = torch.cuda.is_available()
        skipped[_DEVICES] = "`devices` has one kind" if has_gpu else "there is no GPU"
    if not any(report.terminated for report in reports.values()):
        skipped["termination"] = "no episode terminated"
    every = (_REFERENCE, _BOOKS, _DEVICES, "determinism", "routes", "states and masks", "postprocs")
    compared = tuple(check for check in every if check not in skipped)
    return Report(env_class.__name__, seed, reports, compared, skipped)


def _check_scenario(scenario: Scenario, devices: list[torch.device]) -> ScenarioReport:
    first, errors = None, []
    for device in devices:
        env = scenario.make(device)
        check = _BOOKS if env.reference is None else _REFERENCE
        judge = Judge(scenario, env, f"{check}, at the first reset")
        errors.append(against_reference.check_first_reset(judge))
        run = trace.opening(scenario.make(device))
        _, error = against_reference.check_steps(
            judge.of(f"{check}, from the first reset", run), run
        )
        errors.append(error)
        bounds.check_bounds(judge, run)
        env = scenario.make(device)
        run = trace.repeat(env, first) if first else trace.explore(env, scenario.num_episodes)
        expected, error = against_reference.check_steps(judge.of(check, run), run)
        errors.append(error)
        bounds.check_bounds(judge, run)
        if first:
            judge.of(_DEVICES, run).require_equal(run.with_states(), first.with_states())
        first = first or run
        determinism.check_determinism(judge, run)
        collected = routes.check_routes(judge, run)
        determinism.check_restoring(judge, run)
        postprocs.check_postprocs(judge, collected, expected)

    assert first is not None
    ended, terminated, truncated = (int(first.frames["next", flag].sum()) for flag in FLAGS)
    largest = None if env.reference is None else max(errors)
    return ScenarioReport(
        tuple(map(str, devices)), env.num_envs, first.steps, ended, terminated, truncated, largest
    )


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
