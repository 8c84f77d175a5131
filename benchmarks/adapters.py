"""tw.make_gymnasium's CartPole against Gymnasium's own NumPy one, under the same actions."""

import argparse
import itertools
import statistics

import gymnasium
import numpy as np
import torch

import torchrl_warp as tw
from benchmarks.harness.timing import seconds_per_call

ROUNDS = 5  # the two take turns, so that a change in the machine's load falls on both


def steps_per_second(env: gymnasium.vector.VectorEnv, budget: float) -> float:
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=(97, env.num_envs)))
    env.reset(seed=0)
    for _ in range(50):  # until episodes end at their usual rate
        env.step(next(actions))
    seconds = seconds_per_call(lambda: env.step(next(actions)), torch.device("cpu"), budget)
    return env.num_envs / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, nargs="+", default=[64, 4096])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    arguments = parser.parse_args()
    for rows in arguments.num_envs:
        envs = (
            tw.make_gymnasium("CartPole", rows, device="cpu"),
            gymnasium.make_vec("CartPole-v1", rows, vectorization_mode="vector_entry_point"),
        )
        budget = arguments.seconds / ROUNDS
        rounds = [[steps_per_second(env, budget) for env in envs] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{rows:>7,} envs: torchrl_warp {ours / 1e6:.1f} M steps/s, "
            f"Gymnasium {theirs / 1e6:.1f} M steps/s, {ours / theirs:.1f}x"
        )


if __name__ == "__main__":
    main()
