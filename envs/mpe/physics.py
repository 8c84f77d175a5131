"""The rules that the scenarios share: how discs move, collide, speak and see."""

import math
from typing import Any

import numpy as np

import torchrl_warp as tw

MOVES = 5  # none, left, right, down, up
DT, DAMPING = 0.1, 0.25
STIFFNESS, SOFTNESS = 100.0, 1e-3
CUTOFF = 20  # at this many times SOFTNESS apart, the force is down to 2e-10
NOBODY = -1


def read(values: Any, bodies: Any, origin: Any = 0.0) -> list[Any]:
    """The value of each body, less `origin`, with zeros for NOBODY."""
    return [np.where(body == NOBODY, 0.0, values[body] - origin) for body in bodies]


class Physics(tw.Rules):
    """A scenario adds `score`, which sets all rewards, and `observe`."""

    LANDMARK_RANGE = 1.0

    def reset(self) -> None:
        random = self.random()
        for body, place in enumerate(self.state.position):
            edge = 1.0 if body < self.agents else self.LANDMARK_RANGE
            place[:] = random.uniform(-edge, edge), random.uniform(-edge, edge)
        self.deal(random)

    def deal(self, random: Any) -> None:
        """Draws the rest of a start, such as goals."""

    def thrust(self, agent: int) -> float:
        return 5.0

    def top_speed(self, agent: int) -> float | None:
        return None

    def steer(self, agent: int) -> None:
        if agent >= self.constants.still:
            action = self.action[agent]
            effort = action if self.constants.continuous else np.arange(MOVES) == action % MOVES
            _, left, right, down, up = [float(effort[move]) for move in range(MOVES)]
            self.scratch.force[agent] = self.thrust(agent) * np.array([right - left, up - down])

    def collide(self) -> None:
        position, radius, force = self.state.position, self.tables.radius, self.scratch.force
        for body in range(self.constants.solid):
            for agent in range(min(body, self.agents)):
                if self.touch(agent, body, CUTOFF * SOFTNESS):
                    distance = max(self.distance(agent, body), 1e-20)
                    overlap = max((radius[agent] + radius[body] - distance) / SOFTNESS, -CUTOFF)
                    strength = STIFFNESS * SOFTNESS * np.logaddexp(0, overlap)
                    push = strength / distance * (position[agent] - position[body])
                    force[agent] += push
                    force[body] -= push

    def move(self, agent: int) -> None:
        velocity, limit = self.state.velocity[agent], self.top_speed(agent)
        self.state.position[agent] += DT * velocity
        velocity[:] = (1 - DAMPING) * velocity + DT * self.scratch.force[agent]
        if limit is not None and (speed := np.linalg.norm(velocity)) > limit:
            velocity *= limit / speed

    def speak(self) -> None:
        for agent in range(self.constants.speakers):
            action, message = self.action[agent], self.state.message[agent]
            moves = agent >= self.constants.still
            if self.constants.continuous:
                message[:] = action[MOVES * moves : MOVES * moves + len(message)]
            else:
                message[:] = np.arange(len(message)) == (action // MOVES if moves else action)

    def score(self) -> None:
        raise NotImplementedError

    step = (steer, collide, move, speak, score)

    def squared_distance(self, body: int, other: int) -> Any:
        return np.square(self.state.position[body] - self.state.position[other]).sum()

    def distance(self, body: int, other: int) -> float:
        return math.sqrt(self.squared_distance(body, other))

    def nearest(self, body: int, others: range) -> float:
        """The distance to the nearest of `others`."""
        return math.sqrt(min(self.squared_distance(body, other) for other in others))

    def touch(self, body: int, other: int, margin: float = 0.0) -> Any:
        reach = self.tables.radius[body] + self.tables.radius[other] + margin
        return self.squared_distance(body, other) < reach**2

    @property
    def landmarks(self) -> range:
        return range(self.agents, len(self.state.position))

    def others(self, agent: int) -> list[int]:
        return [other + (other >= agent) for other in range(self.agents - 1)]

    def seen_landmarks(self, agent: int) -> Any:
        return self.seen(agent, list(self.landmarks), self.constants.landmark_limit)

    def seen_agents(self, agent: int) -> Any:
        return self.seen(agent, self.others(agent), self.constants.agent_limit)

    def seen(self, agent: int, bodies: list[int], limit: int) -> Any:
        """The body in each slot of an observation: nearest first if compact, or else in place."""
        reach, compact = self.constants.reach, self.constants.compact
        if not (limit or reach):
            return bodies
        slots = np.full(compact * limit or len(bodies), NOBODY)
        distances = [math.inf if body == NOBODY else self.distance(agent, body) for body in bodies]
        for i, distance in enumerate(distances):
            rank = sum(d <= distance if j < i else d < distance for j, d in enumerate(distances))
            if rank < (limit or len(bodies)) and distance <= (reach or math.inf):
                slots[rank if compact else i] = bodies[i]
        return list(slots)

    def offsets(self, agent: int, bodies: Any) -> list[Any]:
        return read(self.state.position, bodies, self.state.position[agent])

    def show(self, agent: int, *parts: Any) -> None:
        """Starts the agent's observation with these vectors, end to end. The rest stays zero."""
        start = 0
        for part in parts:
            self.observation[agent, start : start + len(part)] = part
            start += len(part)
