from typing import ClassVar

import numpy as np

import torchrl_warp as tw


class AcrobotReference(tw.Reference):
    scenarios: ClassVar = {
        "light links": {
            "LINK_MASS_1": 0.1,
            "LINK_MASS_2": 0.1,
            "LINK_MOI": 0.1,
            "episode_length": 60,
        },
        "noisy motor": {"torque_noise_max": 0.5, "episode_length": 20},
    }

    def reset(self) -> None:
        s, random = self.state, self.random()
        s.theta1, s.theta2, s.theta1_dot, s.theta2_dot = (
            random.uniform(-0.1, 0.1) for _ in range(4)
        )

    def step(self) -> None:
        s, p = self.state, self.params
        noise = self.random().uniform(-p.torque_noise_max, p.torque_noise_max)
        torque = [-1, 0, 1][self.action] + float(noise)

        y = np.array([s.theta1, s.theta2, s.theta1_dot, s.theta2_dot], float)
        k1 = self.derivative(y, torque)
        k2 = self.derivative(y + p.dt / 2 * k1, torque)
        k3 = self.derivative(y + p.dt / 2 * k2, torque)
        k4 = self.derivative(y + p.dt * k3, torque)
        y += p.dt * (k1 + 2 * k2 + 2 * k3 + k4) / 6

        s.theta1, s.theta2 = (y[:2] + np.pi) % (2 * np.pi) - np.pi
        s.theta1_dot = np.clip(y[2], -p.MAX_VEL_1, p.MAX_VEL_1)
        s.theta2_dot = np.clip(y[3], -p.MAX_VEL_2, p.MAX_VEL_2)
        self.terminated = np.cos(s.theta1) + np.cos(s.theta1 + s.theta2) < -1
        self.reward = 0 if self.terminated else -1

    def derivative(self, y: np.ndarray, torque: float) -> np.ndarray:
        """Solves the manipulator equation: inertia @ acceleration + coriolis + gravity = motors."""
        p = self.params
        m1, m2, l1 = float(p.LINK_MASS_1), float(p.LINK_MASS_2), float(p.LINK_LENGTH_1)
        c1, c2 = float(p.LINK_COM_POS_1), float(p.LINK_COM_POS_2)
        theta1, theta2, speed1, speed2 = y

        inertia = (
            (m1 * c1**2 + m2 * l1**2 + p.LINK_MOI) * np.array([[1, 0], [0, 0]])
            + (m2 * c2**2 + p.LINK_MOI) * np.array([[1, 1], [1, 1]])
            + m2 * l1 * c2 * np.cos(theta2) * np.array([[2, 1], [1, 0]])
        )
        squares = np.array([speed1**2 - (speed1 + speed2) ** 2, speed1**2])
        coriolis = m2 * l1 * c2 * np.sin(theta2) * squares
        lever = m2 * c2 * np.sin(theta1 + theta2)
        gravity = p.g * np.array([(m1 * c1 + m2 * l1) * np.sin(theta1) + lever, lever])
        motors = np.array([0, torque])
        return np.array([speed1, speed2, *np.linalg.solve(inertia, motors - coriolis - gravity)])

    def observe(self) -> None:
        s = self.state
        self.observation[0:2] = np.cos(s.theta1), np.sin(s.theta1)
        self.observation[2:4] = np.cos(s.theta2), np.sin(s.theta2)
        self.observation[4:6] = s.theta1_dot, s.theta2_dot
