"""Steps per second through each way of collecting, beside other libraries on request."""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

import torchrl_warp as tw
from benchmarks.harness.cases import Case, all_cases, quick_cases
from benchmarks.harness.routes import ROUTES, make_policy
from benchmarks.harness.timing import Job, describe_machine, seconds_per_call
from benchmarks.peers.collecting import peers_for
from torchrl_warp.runtime.engine import resolve_device

_BATCHED = ("kernel", "rollout", "stock Collector", "tw.Collector")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rollout", description=__doc__)
    add = parser.add_argument
    add("--env", nargs="+", choices=list(tw.registered()), help="default: all")
    add("--all", action="store_true", help="more sizes and policies; takes several minutes")
    add("--num-envs", nargs="+", type=int, help="batch sizes")
    add("--config", type=json.loads, help="""with --env, such as '{"num_taggers": 4}'""")
    add("--policy", choices=["random", "mlp", "torch"], help="mlp is MLPActor; torch is it unfused")
    add("--steps", type=int, help="steps per batch; default: 100, or fewer for large batches")
    add("--routes", nargs="+", choices=list(ROUTES), default=list(ROUTES), help="default: all")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--seconds", type=float, default=0.3, help="time for each measurement")
    add("--peers", action="store_true", help="also time other libraries (the 'peers' extra)")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if arguments.config is not None and not arguments.env:
        parser.error("--config needs --env")
    return arguments


def select_cases(arguments: argparse.Namespace, device: torch.device) -> list[Case]:
    cases = all_cases(device) if arguments.all or arguments.env else quick_cases(device)
    if arguments.env:
        own = {name: [case for case in cases if case.env == name] for name in arguments.env}
        cases = [case for name in own for case in own[name] or [Case(name, 4096)]]
    chosen = {name: getattr(arguments, name) for name in ("config", "policy", "steps")}
    changes = {name: value for name, value in chosen.items() if value is not None}
    changed = (
        replace(case, num_envs=size, **changes)
        for case in cases
        for size in arguments.num_envs or [case.num_envs]
    )
    return list({repr(case): case for case in changed}.values())


@torch.no_grad()
def measure(case: Case, device: torch.device, arguments: argparse.Namespace) -> Iterator[dict]:
    env = case.make(device)
    steps, policy, layout = case.horizon(env), make_policy(case.policy, env), env.engine.layout
    jobs: dict[str, Callable[[], Job | None]] = {
        name: partial(ROUTES[name], env, policy, steps) for name in arguments.routes
    }
    if arguments.peers:
        jobs |= {name: partial(peer, case, device, steps) for name, peer in peers_for(case, device)}
    for route, make_job in jobs.items():
        result = {**asdict(case), "steps": steps, "agents": layout.agents, "route": route}
        try:
            job = make_job()
        except ModuleNotFoundError as error:
            yield result | {"skipped": f"{error.name} is not installed"}
            continue
        if job is not None:
            rate = job.env_steps / seconds_per_call(job.call, device, arguments.seconds)
            result |= {"env_steps_per_s": rate, "agent_steps_per_s": rate * layout.agents}
            yield result | ({"bytes_per_s": rate * layout.step_bytes} if route in _BATCHED else {})


def abbreviate(rate: float) -> str:
    scale, suffix = next(
        pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (0, "")) if rate >= pair[0]
    )
    return f"{rate / max(scale, 1):.1f} {suffix}"


def tabulate(results: list[list[dict[str, Any]]], machine: dict[str, Any]) -> Table:
    caption = (
        f"{machine['device']}, {machine['threads']} threads, torch {machine['torch']}\n"
        f"Tensor.fill_ {machine['fill_bytes_per_s'] / 1e9:.1f} GB/s, "
        f"matmul {machine['matmul_flops'] / 1e9:.0f} GFLOP/s"
    )
    table = Table("case", "route", caption=caption)
    for heading in ("env steps/s", "agent steps/s", "GB/s"):
        table.add_column(heading, justify="right")
    for rows in filter(None, results):
        case = rows[0]
        labels = [
            case["env"],
            f"{case['num_envs']:,} x {case['steps']}",
            f"{case['policy']} policy",
        ]
        labels += [f"{case['agents']:,} agents"] if case["agents"] > 1 else []
        cells = [_cells(row) for row in rows]
        table.add_row(
            "\n".join(labels), *map("\n".join, zip(*cells, strict=True)), end_section=True
        )
    return table


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    if "skipped" in row:
        return row["route"], "not installed", "", ""
    written = f"{row['bytes_per_s'] / 1e9:.1f}" if "bytes_per_s" in row else ""
    rates = abbreviate(row["env_steps_per_s"]), abbreviate(row["agent_steps_per_s"])
    return row["route"], *rates, written


def main() -> None:
    arguments = parse_arguments()
    device = resolve_device(arguments.device)
    cases, results = select_cases(arguments, device), []
    # Redrawn only between measurements, so that no thread competes with them.
    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=len(cases))
        for case in cases:
            progress.update(task, description=f"{case.env}, {case.num_envs:,} envs", refresh=True)
            results.append(list(measure(case, device, arguments)))
            progress.advance(task)
    machine = describe_machine(device, arguments.seconds)
    Console(width=max(Console().width, 110)).print(tabulate(results, machine))
    if arguments.json:
        report = {"machine": machine, "results": [row for rows in results for row in rows]}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
