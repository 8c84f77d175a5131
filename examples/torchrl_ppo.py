"""PPO on Pendulum, from the parts that TorchRL's PPO tutorial uses and in its order.

Only the environment and the collector's class are ours. The transforms run inside the kernel.
"""

import argparse

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.envs import (
    Compose,
    DoubleToFloat,
    ExplorationType,
    ObservationNorm,
    RewardScaling,
    StepCounter,
    TransformedEnv,
    check_env_specs,
    set_exploration_type,
)
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import torchrl_warp as tw

NUM_ENVS, STEPS, MINIBATCH, EPOCHS = 128, 64, 512, 4
FRAMES = NUM_ENVS * STEPS


def train(batches: int, device: str = "cpu", seed: int = 0) -> list[float]:
    """Returns the mean return of the greedy policy, every ten batches."""
    torch.manual_seed(seed)
    norm = ObservationNorm(in_keys=["observation"])
    transforms = Compose(norm, DoubleToFloat(), StepCounter(), RewardScaling(0.0, 0.1))
    env = TransformedEnv(tw.make("Pendulum", NUM_ENVS, device=device, seed=seed), transforms)
    norm.init_stats(num_iter=1000, reduce_dim=(0, 1), cat_dim=1)  # over rows as well as time
    check_env_specs(env)

    bounds = env.action_spec_unbatched.space
    network = nn.Sequential(MLP(3, 2, num_cells=[64, 64], device=device), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=env.action_spec_unbatched,
        distribution_class=TanhNormal,
        distribution_kwargs={"low": bounds.low, "high": bounds.high},
        return_log_prob=True,
    )
    critic = ValueOperator(MLP(3, 1, num_cells=[64, 64], device=device), ["observation"])

    collector = tw.Collector(env, actor, frames_per_batch=FRAMES, total_frames=batches * FRAMES)
    storage = LazyTensorStorage(FRAMES, device=device)
    buffer = ReplayBuffer(storage=storage, sampler=SamplerWithoutReplacement())
    advantage = GAE(gamma=0.95, lmbda=0.9, value_network=critic, average_gae=True, device=device)
    objective = ClipPPOLoss(actor, critic, entropy_bonus=False)
    optimiser = torch.optim.Adam(objective.parameters(), 3e-3)

    returns = []
    for index, batch in enumerate(collector, 1):
        with torch.no_grad():
            advantage(batch)
        buffer.extend(batch.reshape(-1))
        for _ in range(EPOCHS * FRAMES // MINIBATCH):
            losses = objective(buffer.sample(MINIBATCH))
            optimiser.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
            optimiser.step()
        if index % 10 == 0:
            with set_exploration_type(ExplorationType.DETERMINISTIC), torch.no_grad():
                rewards = env.rollout(200, actor)["next", "reward"] / 0.1
            returns.append(rewards.sum(1).mean().item())
            print(f"{index * FRAMES:,} frames: return {returns[-1]:.0f}")
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=30)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))
