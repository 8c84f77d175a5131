"""Times environments with plain Python rules, against the built-in C++ one and JAX.

python -m benchmarks.custom [--num-envs 4096] [--device cpu] [--seconds 1]
"""

import argparse
import math
import os
import tempfile
import time
from unittest import mock

import numpy as np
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


class PythonSpread(tw.PythonEnv):
    """MPE's simple_spread: agents cover the landmarks and keep apart. It is not tuned either."""

    default_episode_length = 25

    def declare(self, n: int = 3) -> tw.Declaration:
        points = tw.Field((n, 2))
        return tw.Declaration(
            state={"pos": points, "vel": points, "landmarks": points},
            groups={"agents": tw.Group(n, tw.Field(6 * n), tw.Discrete(5))},
        )

    class Rules(tw.Rules):
        PUSH = np.array([[0, 0], [-5, 0], [5, 0], [0, -5], [0, 5]], float)
        TOUCH, MARGIN, DT = 0.3, 1e-3, 0.1

        def reset(self, agent: int) -> None:
            random = self.random(agent)
            self.state.pos[agent] = random.uniform(-1, 1), random.uniform(-1, 1)
            self.state.landmarks[agent] = random.uniform(-1, 1), random.uniform(-1, 1)

        def move(self) -> None:
            pos, vel = self.state.pos, self.state.vel
            force = np.array([self.PUSH[action] for action in self.action])
            for i in range(self.agents):
                for j in range(i):
                    apart = pos[i] - pos[j]
                    distance = np.linalg.norm(apart)
                    depth = np.logaddexp(0, (self.TOUCH - distance) / self.MARGIN) * self.MARGIN
                    force[i] += 100 * depth / distance * apart
                    force[j] -= 100 * depth / distance * apart
            pos += vel * self.DT
            vel[:] = 0.75 * vel + force * self.DT

        def pay(self, agent: int) -> None:
            pos = self.state.pos
            gaps = sum(np.linalg.norm(pos - mark, axis=1).min() for mark in self.state.landmarks)
            touches = (np.linalg.norm(pos - pos[agent], axis=1) < self.TOUCH).sum() - 1
            self.reward[agent] = -0.5 * (gaps + touches)

        step = (move, pay)

        def observe(self, agent: int) -> None:
            s = self.state
            others = [s.pos[j + (j >= agent)] for j in range(self.agents - 1)]
            seen = np.concatenate((s.landmarks, others)) - s.pos[agent]
            self.observation[agent, :4] = *s.vel[agent], *s.pos[agent]
            self.observation[agent, 4 : 4 + seen.size] = seen.ravel()  # then silence


CONTESTS: dict[str, dict[str, type[tw.Env]]] = {
    "CartPole": {"Python": PythonCartPole, "C++": CartPole},
    "SimpleSpread": {"Python": PythonSpread},
}


def seconds_to_construct(env_class: type[tw.Env], device: torch.device) -> float:
    start = time.perf_counter()
    env_class(device=device)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--num-envs", type=int, default=4096)
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--no-peers", action="store_true", help="leave out gymnax and JaxMARL")
    options = parser.parse_args()
    rows, device = options.num_envs, options.device

    print("| task | rules | M steps/s | Python's, over this | first build, s | cached, s |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    CartPole(device=device)  # loads the ops, which all environments share
    for task, classes in CONTESTS.items():
        jobs, builds = {}, {}
        for name, env_class in classes.items():
            with tempfile.TemporaryDirectory() as empty:
                with mock.patch.dict(os.environ, TORCHRL_WARP_CACHE=empty):
                    builds[name] = [f"{seconds_to_construct(env_class, device):.2f}" for _ in "12"]
                env = env_class(rows, device=device, seed=0)
            jobs[name] = routes.fast_collector(env, None, STEPS)
        case = Case(task, rows)
        for name, make in () if options.no_peers else peers.peers_for(case, device):
            if " scan" in name:
                jobs[name] = make(case, device, STEPS)
        rates = {
            name: job.env_steps / seconds_per_call(job.call, device, options.seconds)
            for name, job in jobs.items()
        }
        for name, rate in rates.items():
            figures = f"{rate / 1e6:.2f}", f"{rates['Python'] / rate:.2f}", *builds.get(name, "  ")
            print(f"| {task} | {name} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
