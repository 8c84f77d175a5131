import math
from typing import Any

import torch

from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Declaration, Discrete, Field, Group, Parameter
from torchrl_warp.env.base import Env
from torchrl_warp.envs.tag_continuous.drawing import draw
from torchrl_warp.envs.tag_continuous.reference import TagContinuousReference
from torchrl_warp.kernels.codegen import CSRC

MAX_GROUP = 1_000_000
MAX_LEVELS = 2**24 - 1
MAX_LENGTH = 1e18  # squared distances and speed caps stay finite in float32
MAX_ANGLE = 1e7  # whole turns can still be counted exactly


class TagContinuous(Env):
    """WarpDrive's TagContinuous: taggers chase runners over a square arena."""

    header = CSRC / "envs/tag_continuous.h"
    reference = TagContinuousReference
    drawing = staticmethod(draw)

    grid_length = Parameter(10.0, positive=True, high=MAX_LENGTH)
    max_speed = Parameter(1.0, positive=True, high=MAX_LENGTH)
    skill_level_runner = Parameter(1.0, positive=True, high=MAX_LENGTH)
    skill_level_tagger = Parameter(1.0, positive=True, high=MAX_LENGTH)
    max_acceleration = Parameter(1.0, low=-MAX_LENGTH, high=MAX_LENGTH)
    min_acceleration = Parameter(-1.0, low=-MAX_LENGTH, high=MAX_LENGTH)
    max_turn = Parameter(math.pi / 2, low=-MAX_ANGLE, high=MAX_ANGLE)
    min_turn = Parameter(-math.pi / 2, low=-MAX_ANGLE, high=MAX_ANGLE)
    tagging_distance = Parameter(0.01, low=0, high=1)
    edge_hit_penalty = Parameter(-0.0, high=0)
    tag_reward_for_tagger = Parameter(1.0, low=0)
    step_penalty_for_tagger = Parameter(-0.0, high=0)
    tag_penalty_for_runner = Parameter(-1.0, high=0)
    step_reward_for_runner = Parameter(0.0, low=0)
    end_of_game_reward_for_runner = Parameter(1.0, low=0)

    def declare(
        self,
        num_taggers: int = 1,
        num_runners: int = 10,
        starting_location_x: Any = None,
        starting_location_y: Any = None,
        starting_directions: Any = None,
        num_acceleration_levels: int = 10,
        num_turn_levels: int = 10,
        use_full_observation: bool = True,
        num_other_agents_observed: int = 2,
        runner_exits_game_after_tagged: bool = True,
    ) -> Declaration:
        taggers = checks.integer("num_taggers", num_taggers, 1, MAX_GROUP)
        runners = checks.integer("num_runners", num_runners, 1, MAX_GROUP)
        agents = taggers + runners
        pushes = checks.integer("num_acceleration_levels", num_acceleration_levels, 0, MAX_LEVELS)
        turns = checks.integer("num_turn_levels", num_turn_levels, 0, MAX_LEVELS)
        full = checks.flag("use_full_observation", use_full_observation)
        nearest = checks.integer("num_other_agents_observed", num_other_agents_observed, 0, agents)
        exits = checks.flag("runner_exits_game_after_tagged", runner_exits_game_after_tagged)
        if (starting_location_x is None) != (starting_location_y is None):
            raise ValueError("give both starting_location_x and starting_location_y, or neither")

        length = Field(agents, float, -MAX_LENGTH, MAX_LENGTH)
        angle = Field(agents, float, -MAX_ANGLE, MAX_ANGLE)
        flag = Field(agents, bool)

        def start(field: Field, name: str, given: Any) -> torch.Tensor:
            return field.checked(name, [0.0] * agents if given is None else given)

        slots = agents - 1 if full else nearest
        observation = {"observation": Field(7 * slots + 1), "alive": Field(1, bool)}
        action = Discrete(pushes + 1, turns + 1)
        return Declaration(
            state={
                "x": length,
                "y": length,
                "heading": angle,
                "speed": Field(agents, float, 0, 2 * MAX_LENGTH**2),
                "acceleration": Field(agents, float, -2 * MAX_LENGTH**2, 2 * MAX_LENGTH**2),
                "active": flag,
                "tagged": flag,
            },
            groups={
                "taggers": Group(taggers, observation, action),
                "runners": Group(runners, observation, action),
            },
            constants={
                "kTaggers": taggers,
                "kAccelerationLevels": pushes,
                "kTurnLevels": turns,
                "kFullObservation": full,
                "kSlots": slots,
            },
            tables={
                "runners_exit": exits,
                "has_locations": starting_location_x is not None,
                "has_headings": starting_directions is not None,
                "start_x": start(length, "starting_location_x", starting_location_x),
                "start_y": start(length, "starting_location_y", starting_location_y),
                "start_heading": start(angle, "starting_directions", starting_directions),
            },
        )
