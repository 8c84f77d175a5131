"""tw.MultiStep and tw.split_trajectories against TorchRL's, on a batch of random CartPole steps."""

import argparse
import time
from collections.abc import Callable

from tensordict import TensorDictBase
from torchrl.collectors.utils import split_trajectories
from torchrl.data.postprocs import MultiStep

import torchrl_warp as tw
from benchmarks.harness.timing import seconds_per_call


def report(name: str, ours: float, theirs: float) -> None:
    print(
        f"{name:<20} torchrl_warp {ours * 1e3:,.1f} ms, "
        f"TorchRL {theirs * 1e3:,.1f} ms, {theirs / ours:.1f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")
    arguments = parser.parse_args()
    env = tw.make("CartPole", arguments.num_envs, seed=0, device="cpu")
    frames = arguments.num_envs * arguments.steps
    (batch,) = tw.Collector(env, frames_per_batch=frames, total_frames=frames)

    def seconds(postproc: Callable[[TensorDictBase], TensorDictBase]) -> float:
        return seconds_per_call(lambda: postproc(batch), env.device, arguments.seconds)

    for n in (1, 3, 13):
        report(f"MultiStep, n = {n}", seconds(tw.MultiStep(0.99, n)), seconds(MultiStep(0.99, n)))

    ours, start = seconds(tw.split_trajectories), time.perf_counter()
    split_trajectories(batch)  # only once, as it takes seconds
    report("split_trajectories", ours, time.perf_counter() - start)


if __name__ == "__main__":
    main()
