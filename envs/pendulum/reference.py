import numpy as np

import torchrl_warp as tw


def wrapped(angle: float) -> float:
    return (angle + np.pi) % (2 * np.pi) - np.pi


class PendulumReference(tw.Reference):
    def reset(self) -> None:
        random = self.random()
        self.state.theta = random.uniform(-np.pi, np.pi)
        self.state.theta_dot = random.uniform(-1, 1)

    def step(self) -> None:
        p = self.params
        theta, speed = float(self.state.theta), float(self.state.theta_dot)
        torque = float(np.clip(self.action[0], -p.max_torque, p.max_torque))
        self.reward = -(wrapped(theta) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)

        speed += (1.5 * p.g / p.l * np.sin(theta) + 3 * torque / (p.m * p.l**2)) * p.dt
        self.state.theta_dot = np.clip(speed, -p.max_speed, p.max_speed)
        self.state.theta = wrapped(theta + self.state.theta_dot * p.dt)

    def observe(self) -> None:
        theta = self.state.theta
        self.observation[:] = np.cos(theta), np.sin(theta), self.state.theta_dot
