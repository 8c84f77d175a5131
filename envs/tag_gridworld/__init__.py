from typing import Any

import numpy as np

import torchrl_warp as tw

from .drawing import draw
from .reference import TagGridWorldReference

MAX_GRID_LENGTH = 32_767  # squared distances fit 32 bits
MAX_TAGGERS = 1_000_000


class TagGridWorld(tw.Env):
    """WarpDrive's TagGridWorld: taggers chase one runner over a square grid."""

    header = "tag_gridworld.h"
    reference = TagGridWorldReference
    drawing = staticmethod(draw)

    wall_hit_penalty = tw.Parameter(0.1)
    tag_reward_for_tagger = tw.Parameter(10.0)
    tag_penalty_for_runner = tw.Parameter(2.0)
    step_cost_for_tagger = tw.Parameter(0.01)

    def declare(
        self,
        num_taggers: int = 10,
        grid_length: int = 10,
        starting_location_x: Any = None,
        starting_location_y: Any = None,
        use_full_observation: bool = True,
    ) -> tw.Declaration:
        taggers = tw.checks.integer("num_taggers", num_taggers, 1, MAX_TAGGERS)
        edge = tw.checks.integer("grid_length", grid_length, 1, MAX_GRID_LENGTH)
        full = tw.checks.flag("use_full_observation", use_full_observation)
        if (starting_location_x is None) != (starting_location_y is None):
            raise ValueError("give both starting_location_x and starting_location_y, or neither")
        if starting_location_x is None:
            starting_location_x = starting_location_y = [edge // 2] * taggers + [0]

        coordinates = tw.Field(taggers + 1, int, 0, edge)
        observation = tw.Field(4 * (taggers + 1) + 1 if full else 6)
        return tw.Declaration(
            state={"x": coordinates, "y": coordinates},
            groups={
                "taggers": tw.Group(taggers, observation, tw.Discrete(5)),
                "runners": tw.Group(1, observation, tw.Discrete(5)),
            },
            constants={"kFullObservation": full},
            tables={
                "grid_length": edge,
                "start_x": coordinates.checked("starting_location_x", starting_location_x),
                "start_y": coordinates.checked("starting_location_y", starting_location_y),
            },
        )

    def draw_pool(self, size: int) -> dict[str, np.ndarray]:
        """Taggers anywhere off the walls, and the runner in its corner."""
        shape = (2, size, self.config["num_taggers"] + 1)
        x, y = np.random.default_rng(self.seed).integers(
            1, max(self.config["grid_length"], 2), shape
        )
        x[:, -1] = y[:, -1] = 0
        return {"x": x, "y": y}
