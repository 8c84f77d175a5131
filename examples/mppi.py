"""Swings Pendulum up with no training: model-predictive path integral control (MPPI).

Before each step, many copies of the current state each try one noisy plan, and the plans are
averaged with the most weight on the best.
"""

import argparse
from pathlib import Path

import torch
from rich.progress import track
from tensordict import TensorDictBase

import torchrl_warp as tw


class Planner:
    """A policy for `env`. It plans in `model`, whose rows are shared out among those of `env`."""

    def __init__(
        self,
        env: tw.Env,
        model: tw.Env,
        horizon: int = 30,
        noise: float = 1.0,
        temperature: float = 1.0,
    ) -> None:
        self.env, self.model, self.noise, self.temperature = env, model, noise, temperature
        self.candidates = model.num_envs // env.num_envs
        self.plan = env.action_spec.zero((horizon,))  # [horizon, row, action]

    def returns(self, actions: torch.Tensor) -> torch.Tensor:
        """What each plan in `actions`, `[horizon, row, candidate, action]`, would earn from now."""
        # Without its clock a state begins a new episode, so plans can look past the time limit.
        state = self.env.get_state().exclude("episode")
        start = self.model.set_state(state.repeat_interleave(self.candidates, dim=0))
        imagined = self.model.rollout(
            len(actions),
            actions=actions.flatten(1, 2),
            tensordict=start,
            auto_reset=False,
            break_when_any_done=False,
        )
        return imagined["next", "reward"].sum(1).view(-1, self.candidates, 1)

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        plan = self.plan.masked_fill(tensordict["is_init"], 0)
        around = plan.unsqueeze(2).expand(-1, -1, self.candidates, -1)
        bounds = self.env.action_spec_unbatched
        actions = torch.normal(around, self.noise).clamp(bounds.low, bounds.high)
        weights = (self.returns(actions) / self.temperature).softmax(1)
        plan = (weights * actions).sum(2)
        self.plan = torch.cat([plan[1:], plan[-1:]])  # the rest is where the next search starts
        return tensordict.set("action", plan[0])


def mean_return(env: tw.Env, planner: Planner) -> float:
    tensordict = env.reset()
    for _ in track(range(env.episode_length), "Planning"):
        tensordict = env.step_mdp(env.step(planner(tensordict)))
    return tensordict["episode_reward"].mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=16, help="played side by side")
    parser.add_argument("--candidates", type=int, default=256, help="plans tried at each step")
    parser.add_argument("--horizon", type=int, default=30, help="steps in a plan")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/mppi.gif"), metavar="FILE")
    options = parser.parse_args()
    if min(options.episodes, options.candidates, options.horizon) < 1:
        parser.error("--episodes, --candidates and --horizon must be 1 or more")
    if options.out.suffix != ".gif":
        parser.error(f"--out must name a .gif file, got {options.out}")

    torch.manual_seed(options.seed)
    shared = {"device": options.device, "seed": options.seed, "episode_stats": True}
    env = tw.make("Pendulum", options.episodes, **shared)
    model = tw.make("Pendulum", options.episodes * options.candidates, **shared)
    planner = Planner(env, model, options.horizon)
    print(f"Mean return of {options.episodes} episodes: {mean_return(env, planner):.1f}")
    shown = list(range(min(options.episodes, 4)))
    print("An animation is in", tw.animate(env, options.out, planner, rows=shown, size=192))


if __name__ == "__main__":
    main()
