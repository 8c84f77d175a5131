"""What `tw.Collector` adds to a torch policy that it has to call at every step."""

import argparse
from collections.abc import Callable

import torch
from tensordict.nn import TensorDictModule

import torchrl_warp as tw
from benchmarks.harness import routes
from benchmarks.harness.timing import Job, microseconds_per_step
from torchrl_warp.runtime.engine import resolve_device

STEPS = 100

POLICIES: dict[str, Callable[[tw.Env], torch.nn.Module | None]] = {
    "trivial": lambda _: TensorDictModule(lambda x: x[:, :1] * 2, ["observation"], ["action"]),
    "64x64 MLP": lambda env: TensorDictModule(
        torch.nn.Sequential(*tw.MLPActor(env)[0].module.layers[:-1], torch.nn.Linear(64, 1)).to(
            env.device
        ),
        ["observation"],
        ["action"],
    ),
    "64x64 MLP, sampling": lambda env: routes.make_policy("torch", env),
}


@torch.no_grad()
def measure(kind: str, rows: int, device: torch.device, budget: float) -> dict:
    env, *others = (tw.make("Pendulum", rows, device=device, seed=0) for _ in range(3))
    policy, start = POLICIES[kind](env), env.reset()
    assert policy is not None
    actions = env.engine.sample()
    jobs = {
        "policy": Job(lambda: policy(start), rows),
        "kernel": Job(lambda: env.engine.step(actions, None, True), rows),
        "tw.Collector": routes.fast_collector(others[0], policy, STEPS),
        "stock": routes.stock_collector(others[1], policy, STEPS),
    }
    return microseconds_per_step(jobs, rows, device, budget)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policies", description=__doc__)
    parser.add_argument("--num-envs", nargs="+", type=int, default=[64, 4096])
    parser.add_argument("--policy", nargs="+", choices=list(POLICIES), default=list(POLICIES))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="time for each measurement")
    arguments = parser.parse_args()
    print("Pendulum, microseconds per step")
    for rows in arguments.num_envs:
        for kind in arguments.policy:
            us = measure(kind, rows, resolve_device(arguments.device), arguments.seconds)
            overhead = us["tw.Collector"] / (us["policy"] + us["kernel"]) - 1
            times = ", ".join(f"{name} {value:,.0f}" for name, value in us.items())
            gain = us["stock"] / us["tw.Collector"]
            print(f"{rows:,} envs, {kind}: {times}")
            print(f"    {overhead:+.0%} on policy plus kernel, {gain:.1f}x the stock collector")


if __name__ == "__main__":
    main()
