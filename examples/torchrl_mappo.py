"""MAPPO for TagGridWorld's taggers, from the parts that TorchRL's multi-agent tutorial uses.

Only the environment, the collector's class and the runner, which acts at random, are ours.
"""

import argparse

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential, set_composite_lp_aggregate
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.envs import RewardSum, TransformedEnv, check_env_specs
from torchrl.modules import MultiAgentMLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators

import torchrl_warp as tw

NUM_ENVS, STEPS, MINIBATCH, EPOCHS, TAGGERS = 128, 32, 512, 4, 4
FRAMES = NUM_ENVS * STEPS
GROUP = "taggers"


@set_composite_lp_aggregate(False)
def train(batches: int, device: str = "cpu", seed: int = 0) -> list[float]:
    """Returns, for each batch, a tagger's mean reward a step."""
    torch.manual_seed(seed)
    game = tw.make("TagGridWorld", NUM_ENVS, device=device, seed=seed, num_taggers=TAGGERS)
    env = TransformedEnv(game, RewardSum([(GROUP, "reward")], [(GROUP, "episode_reward")]))
    check_env_specs(env)

    def network(outputs: int, key: str, centralized: bool) -> TensorDictModule:
        inputs = env.observation_spec[GROUP, "observation"].shape[-1]
        options = {"share_params": True, "device": device, "depth": 2, "num_cells": 64}
        layers = MultiAgentMLP(inputs, outputs, TAGGERS, centralized=centralized, **options)
        return TensorDictModule(layers, [(GROUP, "observation")], [(GROUP, key)])

    actor = ProbabilisticActor(
        network(5, "logits", centralized=False),
        in_keys=[(GROUP, "logits")],
        out_keys=[(GROUP, "action")],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = network(1, "state_value", centralized=True)

    policy = TensorDictSequential(actor, tw.RandomActor(env, "runners"))
    collector = tw.Collector(env, policy, frames_per_batch=FRAMES, total_frames=batches * FRAMES)
    storage = LazyTensorStorage(FRAMES, device=device)
    buffer = ReplayBuffer(storage=storage, sampler=SamplerWithoutReplacement())
    objective = ClipPPOLoss(actor, critic, entropy_coeff=1e-3, normalize_advantage=False)
    keys = {name: (GROUP, name) for name in ("reward", "action", "done", "terminated")}
    objective.set_keys(value=(GROUP, "state_value"), **keys)
    objective.make_value_estimator(ValueEstimators.GAE, gamma=0.95, lmbda=0.9, device=device)
    optimiser = torch.optim.Adam(objective.parameters(), 3e-3)

    rewards = []
    for index, collected in enumerate(collector, 1):
        batch = tw.expand_flags(collected)  # the loss wants the done flags in the reward's shape
        with torch.no_grad():
            objective.value_estimator(batch, params=objective.critic_network_params)
        buffer.extend(batch.reshape(-1))
        for _ in range(EPOCHS * FRAMES // MINIBATCH):
            losses = objective(buffer.sample(MINIBATCH))
            optimiser.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
            optimiser.step()
        rewards.append(batch["next", GROUP, "reward"].mean().item())
        print(f"{index * FRAMES:,} frames: {rewards[-1]:.3f} reward a step")
    return rewards


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))
