import math
from typing import Any

import torch

import torchrl_warp as tw

from .drawing import draw
from .reference import TagContinuousReference

MAX_GROUP = 1_000_000
MAX_LEVELS = 2**24 - 1
MAX_LENGTH = 1e18  # squared distances and speed caps stay finite in float32
MAX_ANGLE = 1e7  # whole turns can still be counted exactly


class TagContinuous(tw.Env):
    """WarpDrive's TagContinuous: taggers chase runners over a square arena."""

    header = "tag_continuous.h"
    reference = TagContinuousReference
    drawing = staticmethod(draw)

    grid_length = tw.Parameter(10.0, positive=True, high=MAX_LENGTH)
    max_speed = tw.Parameter(1.0, positive=True, high=MAX_LENGTH)
    skill_level_runner = tw.Parameter(1.0, positive=True, high=MAX_LENGTH)
    skill_level_tagger = tw.Parameter(1.0, positive=True, high=MAX_LENGTH)
    max_acceleration = tw.Parameter(1.0, low=-MAX_LENGTH, high=MAX_LENGTH)
    min_acceleration = tw.Parameter(-1.0, low=-MAX_LENGTH, high=MAX_LENGTH)
    max_turn = tw.Parameter(math.pi / 2, low=-MAX_ANGLE, high=MAX_ANGLE)
    min_turn = tw.Parameter(-math.pi / 2, low=-MAX_ANGLE, high=MAX_ANGLE)
    tagging_distance = tw.Parameter(0.01, low=0, high=1)
    edge_hit_penalty = tw.Parameter(-0.0, high=0)
    tag_reward_for_tagger = tw.Parameter(1.0, low=0)
    step_penalty_for_tagger = tw.Parameter(-0.0, high=0)
    tag_penalty_for_runner = tw.Parameter(-1.0, high=0)
    step_reward_for_runner = tw.Parameter(0.0, low=0)
    end_of_game_reward_for_runner = tw.Parameter(1.0, low=0)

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
    ) -> tw.Declaration:
        taggers = tw.checks.integer("num_taggers", num_taggers, 1, MAX_GROUP)
        runners = tw.checks.integer("num_runners", num_runners, 1, MAX_GROUP)
        agents = taggers + runners
        pushes = tw.checks.integer(
            "num_acceleration_levels", num_acceleration_levels, 0, MAX_LEVELS
        )
        turns = tw.checks.integer("num_turn_levels", num_turn_levels, 0, MAX_LEVELS)
        full = tw.checks.flag("use_full_observation", use_full_observation)
        nearest = tw.checks.integer(
            "num_other_agents_observed", num_other_agents_observed, 0, agents
        )
        exits = tw.checks.flag("runner_exits_game_after_tagged", runner_exits_game_after_tagged)
        if (starting_location_x is None) != (starting_location_y is None):
            raise ValueError("give both starting_location_x and starting_location_y, or neither")

        length = tw.Field(agents, float, -MAX_LENGTH, MAX_LENGTH)
        angle = tw.Field(agents, float, -MAX_ANGLE, MAX_ANGLE)
        flag = tw.Field(agents, bool)

        def start(field: tw.Field, name: str, given: Any) -> torch.Tensor:
            return field.checked(name, [0.0] * agents if given is None else given)

        slots = agents - 1 if full else nearest
        observation = {"observation": tw.Field(7 * slots + 1), "alive": tw.Field(1, bool)}
        action = tw.Discrete(pushes + 1, turns + 1)
        return tw.Declaration(
            state={
                "x": length,
                "y": length,
                "heading": angle,
                "speed": tw.Field(agents, float, 0, 2 * MAX_LENGTH**2),
                "acceleration": tw.Field(agents, float, -2 * MAX_LENGTH**2, 2 * MAX_LENGTH**2),
                "active": flag,
                "tagged": flag,
            },
            groups={
                "taggers": tw.Group(taggers, observation, action),
                "runners": tw.Group(runners, observation, action),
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
