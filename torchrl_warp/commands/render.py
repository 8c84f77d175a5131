"""Writes an animation of an environment under random actions."""

import argparse

from torchrl_warp.animation import animate
from torchrl_warp.commands._environment import NAME_HELP, environment_class, json_object


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help=NAME_HELP)
    add("-o", "--output", default="episode.gif", help="a .gif, .png or .webp (%(default)s)")
    add("--config", type=json_object, default={}, help="constructor arguments, as a JSON object")
    add("--num-envs", type=int, default=1, help="rows to show side by side (%(default)s)")
    add("--episodes", type=int, default=1, help="episodes to show in turn (%(default)s)")
    add("--max-steps", type=int, help="cuts each episode short")
    add("--seed", type=int, default=0, help="(%(default)s)")
    add("--size", type=int, default=384, help="the side of each row, in pixels (%(default)s)")
    add("--fps", type=int, default=20, help="steps per second (%(default)s)")


def run(arguments: argparse.Namespace) -> int:
    config = {"num_envs": arguments.num_envs, "seed": arguments.seed} | arguments.config
    path = animate(
        environment_class(arguments.name)(**config),
        arguments.output,
        rows=slice(None),
        episodes=arguments.episodes,
        max_steps=arguments.max_steps,
        size=arguments.size,
        fps=arguments.fps,
    )
    print(f"wrote {path}")
    return 0
