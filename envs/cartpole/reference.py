from typing import ClassVar

import numpy as np

import torchrl_warp as tw


class CartPoleReference(tw.Reference):
    scenarios: ClassVar = {"sparse reward": {"sutton_barto_reward": True, "episode_length": 30}}

    def reset(self) -> None:
        s, random = self.state, self.random()
        s.x, s.x_dot, s.theta, s.theta_dot = (random.uniform(-0.05, 0.05) for _ in range(4))

    def step(self) -> None:
        s, p = self.state, self.params
        sin, cos = np.sin(float(s.theta)), np.cos(float(s.theta))
        push = p.force_mag if self.action == 1 else -p.force_mag

        # The equations of motion of the cart and of the pole, a uniform rod.
        moment = p.masspole * p.length
        inertia = [[p.masscart + p.masspole, moment * cos], [cos, 4 / 3 * p.length]]
        forces = [push + moment * s.theta_dot**2 * sin, p.gravity * sin]
        x_acceleration, theta_acceleration = np.linalg.solve(inertia, forces)

        s.x, s.x_dot = s.x + p.tau * s.x_dot, s.x_dot + p.tau * x_acceleration
        s.theta, s.theta_dot = (
            s.theta + p.tau * s.theta_dot,
            s.theta_dot + p.tau * theta_acceleration,
        )

        self.terminated = abs(s.x) > p.x_threshold or abs(s.theta) > p.theta_threshold_radians
        if self.constants.kSuttonBartoReward:
            self.reward = -1 if self.terminated else 0
        else:
            self.reward = 1

    def observe(self) -> None:
        s = self.state
        self.observation[:] = s.x, s.x_dot, s.theta, s.theta_dot
