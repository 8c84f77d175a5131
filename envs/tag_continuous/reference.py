from typing import ClassVar

import numpy as np

import torchrl_warp as tw

F = np.float32
FULL_TURN = F(2 * np.pi)


def action_table(low: float, high: float, levels: int) -> np.ndarray:
    return np.append(F(0), np.linspace(F(low), F(high), levels, dtype=F))


class TagContinuousReference(tw.Reference):
    """In float32 throughout, since walls, speed caps and tags are thresholds."""

    scenarios: ClassVar = {
        "easy tags": {"tagging_distance": 0.25, "episode_length": 30},
        "given starts, nearest only": {
            "num_runners": 3,
            "starting_location_x": [5, 1, 2.5, 8],
            "starting_location_y": [5, 3, 9, 6.5],
            "starting_directions": [0.3, 1, 2, 4],
            "use_full_observation": False,
            "episode_length": 20,
        },
    }

    alive: np.ndarray

    @property
    def is_tagger(self) -> np.ndarray:
        return np.arange(len(self.state.x)) < self.constants.kTaggers

    def distances(self, agent: int | np.integer, others: np.ndarray) -> np.ndarray:
        x, y = self.state.x, self.state.y
        return np.sqrt((x[others] - x[agent]) ** 2 + (y[others] - y[agent]) ** 2)

    def reset(self) -> None:
        s, tables = self.state, self.tables
        for i in range(len(s.x)):
            random = self.random(i)
            s.x[i] = random.uniform(0, self.params.grid_length)
            s.y[i] = random.uniform(0, self.params.grid_length)
            s.heading[i] = random.integer(4) * F(np.pi / 2)
        if tables.has_locations:
            s.x[:], s.y[:] = tables.start_x, tables.start_y
        if tables.has_headings:
            s.heading[:] = tables.start_heading
        s.active[:] = True

    def step(self) -> None:
        s, p = self.state, self.params
        hit_wall = self.move()
        per_step = np.where(self.is_tagger, p.step_penalty_for_tagger, p.step_reward_for_runner)
        self.reward[:] = np.where(s.active, hit_wall * F(p.edge_hit_penalty) + per_step, 0)

        s.tagged[:] = False
        taggers = np.flatnonzero(s.active & self.is_tagger)
        for runner in np.flatnonzero(s.active & ~self.is_tagger):
            distances = self.distances(runner, taggers)
            if (distances < F(p.tagging_distance) * F(p.grid_length)).any():
                self.reward[runner] += p.tag_penalty_for_runner
                self.reward[taggers[distances.argmin()]] += p.tag_reward_for_tagger
                s.tagged[runner] = True
                s.active[runner] = not self.tables.runners_exit

        left = s.active & ~self.is_tagger
        time_is_up = self.clock >= self.episode_length
        if time_is_up:
            self.reward[left] += p.end_of_game_reward_for_runner
        self.terminated = time_is_up or not left.any()

    def move(self) -> np.ndarray:
        """Returns who hit a wall."""
        s, p, sizes = self.state, self.params, self.constants
        pushes = action_table(p.min_acceleration, p.max_acceleration, sizes.kAccelerationLevels)
        turns = action_table(p.min_turn, p.max_turn, sizes.kTurnLevels)
        skill = np.where(self.is_tagger, F(p.skill_level_tagger), F(p.skill_level_runner))
        cap = F(p.max_speed) * skill

        acceleration = s.acceleration + pushes[self.action[:, 0]]
        s.heading = np.where(s.active, (s.heading + turns[self.action[:, 1]]) % FULL_TURN, 0)
        s.speed = np.where(s.active, (s.speed + acceleration).clip(0, cap), 0)
        s.acceleration = np.where((s.speed > 0) & (s.speed < cap), acceleration, 0)

        wanted = np.stack([s.x + s.speed * np.cos(s.heading), s.y + s.speed * np.sin(s.heading)])
        reached = wanted.clip(0, F(p.grid_length))
        s.x, s.y = np.where(s.active, reached, [s.x, s.y])
        return (wanted != reached).any(axis=0)

    def observe(self) -> None:
        s, p, slots = self.state, self.params, self.constants.kSlots
        self.alive[:, 0] = s.active
        present = s.active | s.tagged
        diagonal, top_speed = np.sqrt(2) * p.grid_length, float(p.max_speed) + 1e-10
        scales = np.array([diagonal, diagonal, top_speed, top_speed, 2 * np.pi])
        motion = np.stack([s.x, s.y, s.speed, s.acceleration, s.heading]) / scales[:, None]
        status = np.stack([self.is_tagger, present])

        for i in range(len(present)):
            others = np.delete(np.arange(len(present)), i)
            if not self.constants.kFullObservation:
                others = others[present[others] & present[i]]
                others = others[self.distances(i, others).argsort(kind="stable")[:slots]]
            features = np.zeros((7, slots))
            features[:5, : len(others)] = (motion[:, others] - motion[:, [i]]) * present[i]
            features[5:, : len(others)] = status[:, others]
            self.observation[i] = np.append(features, present[i] * self.clock / self.episode_length)
