"""CartPole through tw.make_gymnasium and tw.make_sb3, against each library's own."""

import argparse
import importlib.util
import itertools
import statistics
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import torch

import torchrl_warp as tw
from benchmarks.harness.timing import seconds_per_call

ROUNDS = 5  # the two take turns, so that a change in the machine's load falls on both


def steps_per_second(env: Any, budget: float) -> float:
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=(97, env.num_envs)))
    env.reset()
    for _ in range(50):  # until episodes end at their usual rate
        env.step(next(actions))
    seconds = seconds_per_call(lambda: env.step(next(actions)), torch.device("cpu"), budget)
    return env.num_envs / seconds


def rivals(rows: int) -> Iterator[tuple[str, Any, Any]]:
    """Each library's name, our adapter, and its own fastest CartPole."""
    numpy = gymnasium.make_vec("CartPole-v1", rows, vectorization_mode="vector_entry_point")
    yield "Gymnasium", tw.make_gymnasium("CartPole", rows, device="cpu", seed=0), numpy
    if importlib.util.find_spec("stable_baselines3"):
        from stable_baselines3.common.vec_env import DummyVecEnv

        loop = DummyVecEnv([lambda: gymnasium.make("CartPole-v1").unwrapped] * rows)
        yield "Stable-Baselines3", tw.make_sb3("CartPole", rows, device="cpu", seed=0), loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, nargs="+", default=[64, 4096])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    arguments = parser.parse_args()
    budget = arguments.seconds / ROUNDS
    for rows in arguments.num_envs:
        for library, *envs in rivals(rows):
            rounds = [[steps_per_second(env, budget) for env in envs] for _ in range(ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{rows:>7,} envs: torchrl_warp {ours / 1e6:.2f} M steps/s, "
                f"{library} {theirs / 1e6:.2f} M steps/s, {ours / theirs:.1f}x"
            )


if __name__ == "__main__":
    main()
