"""What TorchRL's transforms cost under `tw.Collector`, beside the same job without them."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl import envs

import torchrl_warp as tw
from benchmarks.harness import routes
from benchmarks.harness.timing import Job, microseconds_per_step
from torchrl_warp.runtime.engine import resolve_device

Stack = Callable[[], list[envs.Transform]]

_FRAMES = 4096 * 100  # of a batch, at most


def usual() -> list[envs.Transform]:
    norm = envs.ObservationNorm(torch.zeros(4), torch.ones(4), ["observation"])
    return [norm, envs.StepCounter(), envs.RewardSum(), envs.RewardScaling(0.0, 0.1)]


class Halving(envs.Transform):
    def __init__(self) -> None:
        super().__init__(["observation"], ["observation"])

    def _apply_transform(self, value: torch.Tensor) -> torch.Tensor:
        return value / 2

    def _reset(self, _: Any, view: Any) -> Any:
        return self._call(view)


class Greedy(nn.Sequential):
    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        return super().forward(observation).argmax(-1)


IN_KERNEL: dict[str, tuple[Stack, bool]] = {  # with whether `MLPActor` acts
    "random actions, an empty TransformedEnv": (list, False),
    "random actions, the usual four": (usual, False),
    "random actions, CatFrames": (lambda: [envs.CatFrames(4, -1, ["observation"])], False),
    "MLPActor, the usual four": (usual, True),
}
IN_PYTHON: dict[str, Stack] = {
    "a torch MLP, your own transform": lambda: [Halving()],
    "a torch MLP, running VecNormV2": lambda: [
        envs.VecNormV2(["observation"], reduce_batch_dims=True)
    ],
}


def cartpole(rows: int, device: torch.device, stack: Stack | None = None) -> envs.EnvBase:
    env = tw.make("CartPole", rows, device=device, seed=0)
    return env if stack is None else envs.TransformedEnv(env, envs.Compose(*stack()))


def in_kernel(stack: Stack, acts: bool, rows: int, device: torch.device, budget: float) -> str:
    steps, jobs, sizes = max(min(_FRAMES // rows, 100), 32), {}, {}
    for name, own in ("bare", None), ("transformed", stack):
        env = cartpole(rows, device, own)
        jobs[name] = routes.fast_collector(env, tw.MLPActor(env) if acts else None, steps)
        sizes[name] = jobs[name].call().bytes()
    us = microseconds_per_step(jobs, rows, device, budget)
    share = us["bare"] / us["transformed"]
    in_bytes = share * sizes["transformed"] / sizes["bare"]
    rates = f"{rows / us['transformed']:.1f} against {rows / us['bare']:.1f} M steps/s"
    return f"{rates}: {share:.2f} of bare, {in_bytes:.2f} in bytes"


def in_python(stack: Stack, rows: int, device: torch.device, budget: float) -> str:
    layers = Greedy(*tw.MLPActor(bare := cartpole(rows, device))[0].module.layers)
    policy = TensorDictModule(layers, ["observation"], ["action"])
    alone, root = cartpole(rows, device, stack), bare.rand_action(bare.reset())
    after = bare.step(root.copy())["next"]
    jobs = {
        "policy": Job(lambda: policy(root), rows),
        "transform": Job(lambda: alone.transform._step(root, after.copy()), rows),
        "step": routes.step_and_maybe_reset(bare, None, 1),
        "together": routes.fast_collector(cartpole(rows, device, stack), policy, 32),
    }
    us = microseconds_per_step(jobs, rows, device, budget)
    ratio = us["together"] / (us["policy"] + us["transform"] + us["step"])
    return ", ".join(f"{name} {value:,.0f}" for name, value in us.items()) + f" us: {ratio:.2f}x"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transforms", description=__doc__)
    parser.add_argument("--num-envs", nargs="+", type=int, default=[64, 4096, 100_003])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=0.3, help="time for each measurement")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Support of VecNormV2")
    for rows in arguments.num_envs:
        place = rows, resolve_device(arguments.device), arguments.seconds
        print(f"CartPole, {rows:,} rows")
        for name, (stack, acts) in IN_KERNEL.items():
            print(f"  {name}: {in_kernel(stack, acts, *place)}", flush=True)
        for name, stack in IN_PYTHON.items():
            print(f"  {name}: {in_python(stack, *place)}", flush=True)


if __name__ == "__main__":
    main()
