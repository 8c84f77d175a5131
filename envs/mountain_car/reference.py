from typing import ClassVar

import numpy as np

import torchrl_warp as tw


class ValleyReference(tw.Reference):
    def reset(self) -> None:
        self.state.position = self.random().uniform(-0.6, -0.4)
        self.state.velocity = 0

    def drive(self, thrust: float) -> None:
        p = self.params
        position, velocity = float(self.state.position), float(self.state.velocity)
        velocity += thrust - p.gravity * np.cos(3 * position)
        velocity = np.clip(velocity, -p.max_speed, p.max_speed)
        position += velocity
        if position <= p.min_position:
            position, velocity = p.min_position, max(velocity, 0)
        position = min(position, p.max_position)

        self.state.position, self.state.velocity = position, velocity
        self.terminated = position >= p.goal_position and velocity >= p.goal_velocity

    def observe(self) -> None:
        self.observation[:] = self.state.position, self.state.velocity


class MountainCarReference(ValleyReference):
    scenarios: ClassVar = {"strong motor": {"force": 0.01, "episode_length": 60}}

    def step(self) -> None:
        self.drive([-1, 0, 1][self.action] * self.params.force)
        self.reward = -1


class MountainCarContinuousReference(ValleyReference):
    scenarios: ClassVar = {"strong motor": {"power": 0.015, "episode_length": 60}}

    def step(self) -> None:
        throttle = float(self.action[0])
        self.drive(np.clip(throttle, -1, 1) * self.params.power)
        self.reward = (100 if self.terminated else 0) - 0.1 * throttle**2
