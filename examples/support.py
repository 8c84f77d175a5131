"""What the training scripts share: the command line, evaluation, checkpoints and pictures."""

import argparse
import math
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Protocol

import torch
from matplotlib.figure import Figure
from rich.progress import Progress, TextColumn
from tensordict import TensorDictBase
from torch import distributed
from torchrl.envs import ExplorationType, set_exploration_type

import torchrl_warp as tw
from torchrl_warp.env.checkpoint import load as load_checkpoint

CHECKPOINT = "checkpoint.pt"
CHECKPOINT_EVERY = 10  # iterations
JUDGED_EPISODES = 256


class Agent(Protocol):
    settings: Any
    actor: tw.MLPActor
    parts: dict[str, Any]  # everything with a `state_dict` that training changes

    def iterate(self) -> None: ...


def parse_arguments(description: str | None, presets: Mapping[str, Any]) -> tuple[Any, Any]:
    """The settings (a preset or a saved run's, with any changes), and the other options."""
    parser = argparse.ArgumentParser(description=description)
    first = next(iter(presets.values()))
    parser.add_argument("env", nargs="?", choices=list(presets), help=f"default: {first.env}")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    folders = parser.add_mutually_exclusive_group()
    folders.add_argument("--out", type=Path, metavar="FOLDER", help="default: a new one in runs/")
    folders.add_argument(
        "--resume", type=Path, metavar="FOLDER", help="continue the run saved here"
    )
    for each in fields(first):
        if each.type in (int, float):
            flag, usual = each.name.replace("_", "-"), getattr(first, each.name)
            kind = each.type.__name__.upper()
            parser.add_argument(
                f"--{flag}", type=each.type, metavar=kind, help=f"{first.env}: {usual}"
            )
    options = parser.parse_args()
    changes = {k: v for k, v in vars(options).items() if hasattr(first, k) and v is not None}
    for name, value in changes.items():
        least = 1 if type(value) is int and name != "seed" else 0
        if name != "env" and not least <= value < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be {least} or more, got {value}")
        if name in ("gamma", "lmbda", "decay") and value > 1:
            parser.error(f"--{name} must be at most 1, got {value}")

    if options.resume:
        if not (options.resume / CHECKPOINT).exists():
            parser.error(f"there is no {CHECKPOINT} in {options.resume}")
        try:
            checkpoint = load(options.resume)
        except ValueError as error:
            parser.error(str(error))
        saved = checkpoint["settings"]
        if saved.keys() != asdict(first).keys():
            parser.error(f"{options.resume} was saved by another script")
        if fixed := [k for k, v in changes.items() if k != "iterations" and v != saved[k]]:
            parser.error(f"a resumed run cannot change {', '.join(fixed)}")
        if changes.get("iterations", math.inf) < (done := len(checkpoint["curve"]) - 1):
            parser.error(f"--iterations is the total, and the run already has {done}")
        options.out = options.resume
        return type(first)(**saved | changes), options

    settings = replace(presets[options.env or first.env], **changes)
    if getattr(settings, "minibatches", 1) > settings.num_envs * settings.steps:
        parser.error("--minibatches must be at most --num-envs times --steps")
    name = f"{Path(sys.argv[0]).stem}-{settings.env}-seed{settings.seed}"
    options.out = options.out or Path("runs", name + time.strftime("-%y%m%d-%H%M%S"))
    if (options.out / CHECKPOINT).exists():
        parser.error(f"{options.out} holds a run: continue it with --resume, or give another --out")
    return settings, options


def make_env(settings: Any, num_envs: int, device: Any, **options: Any) -> tw.Env:
    # Unlike the transforms that count the same things, `episode_stats` stays in the kernel.
    options = {"seed": settings.seed, "episode_stats": True, **settings.config, **options}
    return tw.make(settings.env, num_envs, device=device, **options)


def exploration(env: tw.Env) -> Any:
    """A single agent is judged on its best action. In a game, chance is part of the strategy."""
    kind = ExplorationType.RANDOM if env.group_map else ExplorationType.DETERMINISTIC
    return set_exploration_type(kind)


@torch.no_grad()
def evaluate(env: tw.Env, policy: Any) -> dict[str, float]:
    """Means over one new episode in each row, so that short episodes gain no weight."""
    with exploration(env):
        steps: TensorDictBase = env.rollout(env.episode_length, policy, break_when_any_done=False)
    first_end = steps["next", "done"].squeeze(-1).byte().argmax(1)
    final = steps["next"][torch.arange(env.num_envs), first_end]
    if not env.group_map:
        return {"return": final["episode_reward"].mean().item()}
    scores = {f"{g}' return": final[g, "episode_reward"].mean().item() for g in env.group_map}
    return scores | {"episode length": final["step_count"].float().mean().item()}


def rank_and_size() -> tuple[int, int]:
    if distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def load(folder: Path) -> dict[str, Any]:
    return load_checkpoint(folder / CHECKPOINT)


def save(agent: Agent, curve: list[dict[str, float]], folder: Path) -> None:
    """Writes one file with the state of every process."""
    rank, size = rank_and_size()
    state = {name: part.state_dict() for name, part in agent.parts.items()}
    states = [state | {"random": torch.get_rng_state()}] * size
    if size > 1:
        distributed.all_gather_object(states, states[rank])
    if rank == 0:
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{CHECKPOINT}.partial"  # so that an interruption spoils nothing
        torch.save({"settings": asdict(agent.settings), "curve": curve, "ranks": states}, partial)
        partial.replace(folder / CHECKPOINT)


def restore(agent: Agent, folder: Path) -> list[dict[str, float]]:
    """Loads what `save` wrote, and returns the curve so far."""
    (rank, size), saved = rank_and_size(), load(folder)
    if len(saved["ranks"]) != size:
        raise SystemExit(f"{folder} was saved by {len(saved['ranks'])} process(es), not {size}")
    state = saved["ranks"][rank]
    for name, part in agent.parts.items():
        part.load_state_dict(state[name])
    torch.set_rng_state(state["random"])
    return saved["curve"]


def plot(curve: list[dict[str, float]], settings: Any, path: Path) -> None:
    figure = Figure(figsize=(2 + 3.5 * len(curve[0]), 3.5), layout="constrained")
    frames = [i * settings.num_envs * settings.steps / 1000 for i in range(len(curve))]
    for name, axes in figure.subplot_mosaic([[*curve[0]]]).items():
        axes.plot(frames, [point[name] for point in curve])
        axes.set(xlabel="training steps (thousands)", ylabel=name)
        axes.grid(alpha=0.3)
    figure.suptitle(f"{settings.env}: mean of {JUDGED_EPISODES} fresh episodes")
    figure.savefig(path, dpi=120)


def train(agent: Agent, options: Any) -> None:
    """Iterates to the end, and leaves a checkpoint, a learning curve and an animation."""
    settings, folder, is_first = agent.settings, options.out, rank_and_size()[0] == 0
    folder.mkdir(parents=True, exist_ok=True)  # a bad one should fail before the work
    if is_first:
        print(f"Saving every {CHECKPOINT_EVERY} iterations; continue with --resume {folder}")
    judge = make_env(settings, JUDGED_EPISODES, options.device)

    def scores(iteration: int) -> dict[str, float]:
        judge.set_seed(settings.seed + 1 + iteration)  # never the seed that it trains on
        return evaluate(judge, agent.actor)

    curve = restore(agent, folder) if options.resume else [scores(0)]
    columns = *Progress.get_default_columns(), TextColumn("return {task.fields[returns]}")
    with Progress(*columns, disable=not is_first) as progress:
        bar = progress.add_task(settings.env, total=settings.iterations, returns="")
        for iteration in range(len(curve), settings.iterations + 1):
            agent.iterate()
            curve.append(scores(iteration))
            returns = [f"{value:.2f}" for name, value in curve[-1].items() if "return" in name]
            progress.update(bar, completed=iteration, returns=" / ".join(returns))
            if iteration % CHECKPOINT_EVERY == 0 or iteration == settings.iterations:
                save(agent, curve, folder)
    if is_first:
        with exploration(judge):
            tw.animate(judge, folder / "episode.gif", agent.actor, max_steps=200)
        plot(curve, settings, folder / "curve.png")
        print(f"The checkpoint, curve.png and episode.gif are in {folder}")
