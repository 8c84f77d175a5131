from typing import ClassVar

import numpy as np

import torchrl_warp as tw

MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


class TagGridWorldReference(tw.Reference):
    scenarios: ClassVar = {
        "partial views": {
            "num_taggers": 3,
            "grid_length": 3,
            "use_full_observation": False,
            "episode_length": 20,
        }
    }

    def reset(self) -> None:
        self.state.x = self.tables.start_x.copy()
        self.state.y = self.tables.start_y.copy()

    def step(self) -> None:
        p = self.params
        wanted = np.stack([self.state.x, self.state.y], axis=1) + MOVES[self.action]
        cells = wanted.clip(0, self.tables.grid_length)
        self.state.x, self.state.y = cells.T

        tagged = (cells[:-1] == cells[-1]).all(axis=1).any()
        self.reward[:-1] = p.tag_reward_for_tagger if tagged else -p.step_cost_for_tagger
        self.reward[-1] = -p.tag_penalty_for_runner if tagged else p.step_cost_for_tagger
        self.reward -= p.wall_hit_penalty * (wanted != cells).any(axis=1)
        self.terminated = tagged or self.clock >= self.episode_length

    def observe(self) -> None:
        cells = np.stack([self.state.x, self.state.y], axis=1)
        places = cells / self.tables.grid_length
        agents = np.arange(len(cells))
        runner = agents[-1]
        time = self.clock / self.episode_length
        nearest_tagger = ((cells[:-1] - cells[runner]) ** 2).sum(axis=1).argmin()
        for i in agents:
            if self.constants.kFullObservation:
                parts = [places[:, 0], places[:, 1], agents == runner, agents == i, [time]]
            else:
                other = nearest_tagger if i == runner else runner
                parts = [places[i], places[other], [i == runner, time]]
            self.observation[i] = np.concatenate(parts)
