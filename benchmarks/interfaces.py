"""Microseconds per call of every interface, on every environment, from 1 row to 100,003."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from rich.table import Table
from torchrl.envs import StepCounter, TransformedEnv

import torchrl_warp as tw
from benchmarks.harness import routes
from benchmarks.harness.cases import Case
from benchmarks.harness.timing import Job, describe_machine, seconds_per_call
from torchrl_warp.runtime.engine import resolve_device

SIZES = (1, 64, 1000, 4096, 100_003)
STEPS = 30
_MOST_STEP_BYTES = 1 << 30

# Nothing was tuned on these.
UNTUNED: list[tuple[str, dict[str, Any]]] = [
    ("CartPole", {"episode_stats": True, "reset_pool_size": 1000, "episode_length": 7}),
    ("TagGridWorld", {"num_taggers": 36, "grid_length": 50, "use_full_observation": False}),
    ("TagContinuous", {"num_taggers": 7, "num_runners": 26, "use_full_observation": False}),
]


def _step(env: tw.Env) -> Callable[[], Any]:
    env.episode_length = 2**30  # rows that end anyway stay finished, as they would for a user
    start = env.rand_action(env.reset())
    return lambda: env.step(start.exclude("next"))


def _set_state(env: tw.Env) -> Callable[[], Any]:
    state = env.get_state()
    return lambda: env.set_state(state)


def _gymnasium(case: Case, device: torch.device) -> Callable[[], Any]:
    env = tw.make_gymnasium(case.env, case.num_envs, device=device, **case.config)
    env.reset(seed=0)
    action = env.action_space.sample()
    return lambda: env.step(action)


def _pettingzoo(case: Case, device: torch.device) -> Callable[[], Any]:
    env = tw.make_pettingzoo(case.env, device=device, **case.config)
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}
    env.reset(seed=0)
    return lambda: env.step({a: actions[a] for a in env.agents}) if env.agents else env.reset()


def interfaces(case: Case, device: torch.device) -> dict[str, Callable[[tw.Env], Any]]:
    """Each makes, from a new environment, a call or a `Job`."""
    probe = case.make(device)
    steps = min(case.horizon(probe), STEPS)

    def postproc(apply: Callable[[Any], Any]) -> Callable[[tw.Env], Job]:
        def make(env: tw.Env) -> Job:
            batch = routes.fast_collector(env, None, steps).call()
            return Job(lambda: apply(batch), batch.numel())

        return make

    def transformed(env: tw.Env) -> Job:
        counter = StepCounter(step_count_key="steps")
        return routes.fast_collector(TransformedEnv(env, counter), None, steps)

    jobs: dict[str, Callable[[tw.Env], Any]] = {
        "reset": lambda env: env.reset,
        "step": _step,
        "step_and_maybe_reset": lambda env: routes.step_and_maybe_reset(env, None, steps),
        "rollout": lambda env: routes.rollout(env, None, steps),
        "stock Collector": lambda env: routes.stock_collector(env, None, steps),
        "tw.Collector": lambda env: routes.fast_collector(env, None, steps),
        "with MLPActor": lambda env: routes.fast_collector(env, tw.MLPActor(env), steps),
        "TransformedEnv": transformed,
        "MultiStep": postproc(tw.MultiStep(0.99, 3)),
        "split_trajectories": postproc(tw.split_trajectories),
        "get_state": lambda env: env.get_state,
        "set_state": _set_state,
        "render": lambda env: lambda: env.render(0),
    }
    if not probe.group_map:
        jobs["Gymnasium"] = lambda _: _gymnasium(case, device)
    elif case.num_envs == 1:
        jobs["PettingZoo"] = lambda _: _pettingzoo(case, device)
    return jobs


@torch.no_grad()
def measure(case: Case, device: torch.device, budget: float) -> dict[str, float]:
    """Microseconds for one step of all the rows, or for one call where there are no steps."""
    times = {}
    for name, make in interfaces(case, device).items():
        job = make(case.make(device))
        job = job if isinstance(job, Job) else Job(job, case.num_envs)
        times[name] = (
            1e6 * seconds_per_call(job.call, device, budget) * case.num_envs / job.env_steps
        )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--env", nargs="+", default=list(tw.registered()))
    parser.add_argument("--num-envs", nargs="+", type=int, default=SIZES)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=0.03, help="time for each measurement")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    device, results = resolve_device(arguments.device), []
    configs: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in arguments.env]
    configs += [(name, config) for name, config in UNTUNED if name in arguments.env]
    for name, config in track(
        configs, auto_refresh=False, console=Console(stderr=True), transient=True
    ):
        step_bytes = tw.make(name, **config).engine.layout.step_bytes
        sizes = [size for size in arguments.num_envs if size * step_bytes <= _MOST_STEP_BYTES]
        times = {
            size: measure(Case(name, size, config), device, arguments.seconds) for size in sizes
        }
        results.append({"env": name, "config": config, "microseconds": times})
        table = Table(
            "microseconds", *(f"{size:,}" for size in times), title=f"{name} {config or ''}"
        )
        for interface in times[sizes[0]]:
            cells = (f"{own[interface]:,.1f}" if interface in own else "" for own in times.values())
            table.add_row(interface, *cells)
        Console().print(table)
    if arguments.json:
        report = {"machine": describe_machine(device, 0.3), "results": results}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
