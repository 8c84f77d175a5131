"""Times users' own CartPoles, in Python and in C++, against the built-in one and gymnax.

python -m benchmarks.custom [--num-envs 4096] [--device cpu] [--seconds 1]
"""

import argparse
import math
import shutil
import tempfile
import time
from pathlib import Path

import torch

import torchrl_warp as tw
from benchmarks.harness import routes
from benchmarks.harness.cases import Case
from benchmarks.harness.timing import seconds_per_call
from benchmarks.peers import collecting as peers
from torchrl_warp.envs import CartPole

STEPS = 100


class PythonCartPole(tw.PythonEnv, CartPole):
    """Gymnasium's equations as it writes them, with no tuning for the compiler."""

    class Rules(tw.Rules):
        def reset(self) -> None:
            state, random = self.state, self.random()
            state.x = random.uniform(-0.05, 0.05)
            state.x_dot = random.uniform(-0.05, 0.05)
            state.theta = random.uniform(-0.05, 0.05)
            state.theta_dot = random.uniform(-0.05, 0.05)

        def step(self) -> None:
            s, p = self.state, self.params
            force = p.force_mag if self.action == 1 else -p.force_mag
            sin, cos = math.sin(s.theta), math.cos(s.theta)
            mass, moment = p.masscart + p.masspole, p.masspole * p.length
            push = (force + moment * s.theta_dot**2 * sin) / mass
            spin = (p.gravity * sin - cos * push) / (
                p.length * (4 / 3 - p.masspole * cos**2 / mass)
            )
            s.x += p.tau * s.x_dot
            s.x_dot += p.tau * (push - moment * spin * cos / mass)
            s.theta += p.tau * s.theta_dot
            s.theta_dot += p.tau * spin
            self.terminated = abs(s.x) > p.x_threshold or abs(s.theta) > p.theta_threshold_radians
            self.reward = 1.0

        def observe(self) -> None:
            s = self.state
            self.observation[:] = s.x, s.x_dot, s.theta, s.theta_dot


def outside_cartpole(folder: str) -> type[tw.Env]:
    """A class whose header is a copy of the built-in one's, outside the package."""
    return type("CppCartPole", (CartPole,), {"header": shutil.copy(CartPole.header, Path(folder))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--num-envs", type=int, default=4096)
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--no-peers", action="store_true", help="leave out gymnax")
    options = parser.parse_args()
    rows, device = options.num_envs, options.device

    jobs, starts = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        classes: dict[str, type[tw.Env]] = {
            "built-in": CartPole,
            "C++": outside_cartpole(folder),
            "Python": PythonCartPole,
        }
        for name, env_class in classes.items():
            start = time.perf_counter()
            env = env_class(rows, device=device, seed=0)
            starts[name] = f"{time.perf_counter() - start:.2f}"
            jobs[name] = routes.fast_collector(env, None, STEPS)
    if not options.no_peers:
        jobs["gymnax scan"] = peers.gymnax_scan(Case("CartPole", rows), device, STEPS)

    print(
        "| CartPole | M steps/s | of the built-in | constructor, s |\n| --- | ---: | ---: | ---: |"
    )
    rates = {}
    for name, job in jobs.items():
        rate = rates[name] = job.env_steps / seconds_per_call(job.call, device, options.seconds)
        share = rate / rates["built-in"]
        print(f"| {name} | {rate / 1e6:.1f} | {share:.2f} | {starts.get(name, '')} |")


if __name__ == "__main__":
    main()
