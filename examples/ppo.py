"""PPO for one agent or for groups of agents, in one process or under torchrun."""

import os
from dataclasses import dataclass, field
from typing import Any

import support
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import distributed, nn
from torchrl.modules import MLP
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import torchrl_warp as tw


@dataclass(frozen=True)
class Settings:
    env: str
    config: dict[str, Any] = field(default_factory=dict)  # the environment's own arguments
    groups: tuple[str, ...] = ()  # those that learn; by default, all
    seed: int = 0
    iterations: int = 40
    num_envs: int = 128  # of all processes together
    steps: int = 50  # of each environment, per iteration
    epochs: int = 1
    minibatches: int = 8
    hidden: int = 32
    learning_rate: float = 1e-2
    decay: float = 0.98  # of the learning rate, per iteration
    gamma: float = 0.95
    lmbda: float = 0.9
    entropy: float = 0.0
    reward_scale: float = 1.0  # best where it brings discounted returns to about 1


PRESETS = {
    "CartPole": Settings(
        "CartPole",
        num_envs=32,
        steps=128,
        epochs=3,
        minibatches=2,
        gamma=0.99,
        lmbda=0.98,
        reward_scale=0.05,
    ),
    "Pendulum": Settings(
        "Pendulum",
        iterations=60,
        num_envs=32,
        steps=200,
        epochs=2,
        minibatches=4,
        gamma=0.97,
        lmbda=0.8,
        reward_scale=0.02,
    ),
    "TagGridWorld": Settings(
        "TagGridWorld",
        {"num_taggers": 4, "grid_length": 20},
        groups=("taggers",),  # the untrained runner moves at random
        iterations=100,
        learning_rate=5e-3,
        reward_scale=0.1,
    ),
    "TagContinuous": Settings(
        "TagContinuous",
        {
            "num_taggers": 2,
            "num_runners": 4,
            "tagging_distance": 0.05,
            "max_speed": 0.6,
            "skill_level_tagger": 0.5,  # at equal speeds the runners learn little
            "num_acceleration_levels": 2,
            "num_turn_levels": 2,
            "episode_length": 60,
        },
        iterations=150,
        num_envs=256,
        steps=30,
        learning_rate=5e-3,
        decay=0.995,
        entropy=0.005,
    ),
}


class Learner:
    """The critic, loss and optimiser of one group, whose agents each count as a sample."""

    def __init__(
        self, env: tw.Env, actor: TensorDictModuleBase, group: tuple[str, ...], settings: Settings
    ) -> None:
        self.group, self.settings, key = group, settings, self.key
        inputs = env.observation_spec[key("observation")].shape[-1]
        widths = [settings.hidden] * 2
        network = MLP(inputs, 1, num_cells=widths, activation_class=nn.ReLU, device=env.device)
        self.critic = TensorDictModule(network, [key("observation")], [key("value")])

        self.gae = GAE(gamma=settings.gamma, lmbda=settings.lmbda, value_network=None)
        self.loss = ClipPPOLoss(
            actor,
            self.critic,
            entropy_bonus=settings.entropy > 0,
            entropy_coeff=settings.entropy,
            normalize_advantage=True,
            loss_critic_type="l2",
            functional=False,  # no swapping of weights around each call
            log_explained_variance=False,
        )
        names = "advantage", "value_target", "value", "reward", "done", "terminated"
        for module in (self.gae, self.loss):
            module.set_keys(**{name: key(name) for name in names})
        needed = "action", "action_log_prob", "advantage", "value_target"
        self.sample_keys = [*actor.in_keys, *map(key, needed)]

        self.optimizer = torch.optim.Adam(
            self.loss.parameters(), settings.learning_rate, fused=True
        )
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, settings.decay)
        if distributed.is_initialized():
            self.loss = nn.parallel.DistributedDataParallel(self.loss)

    def key(self, name: str) -> Any:
        return (*self.group, name) if self.group else name

    @torch.no_grad()
    def samples(self, batch: TensorDictBase) -> TensorDictBase:
        """One flat entry, with its advantage, for each step of each agent that is in the game."""
        key, batch = self.key, tw.expand_flags(batch)
        after = batch["next"]
        after[key("reward")] = after[key("reward")] * self.settings.reward_scale
        if can_leave := key("alive") in after:
            for flag in map(key, ("done", "terminated")):
                after[flag] = after[flag] | ~after[key("alive")]
        self.critic(batch)
        self.critic(after)
        samples = self.gae(batch).select(*self.sample_keys)
        samples.batch_size = batch[key("advantage")].shape[:-1]
        return samples[batch[key("alive")].squeeze(-1)] if can_leave else samples.reshape(-1)

    def update(self, batch: TensorDictBase) -> None:
        samples = self.samples(batch)
        for _ in range(self.settings.epochs):
            # A fixed count, not a fixed size: every process must take as many steps.
            for rows in torch.randperm(len(samples)).tensor_split(self.settings.minibatches):
                terms = self.loss(samples[rows])
                loss = terms["loss_objective"] + terms["loss_critic"] + terms.get("loss_entropy", 0)
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
        self.schedule.step()


class PPO:
    def __init__(self, settings: Settings, device: Any = "cpu") -> None:
        rank, size = support.rank_and_size()
        rows, rest = divmod(settings.num_envs, size)
        if rest:
            raise ValueError(f"{size} processes cannot share num_envs={settings.num_envs} equally")
        # With one seed and their own offsets, the processes hold the rows of one large batch.
        env = support.make_env(settings, rows, device, env_offset=rank * rows)

        torch.manual_seed(settings.seed)
        self.settings = settings
        self.actor = tw.MLPActor(env, [settings.hidden] * 2, "relu")
        self.learners = [
            Learner(env, self.actor[group], (group,), settings)
            for group in settings.groups or env.group_map
        ] or [Learner(env, self.actor, (), settings)]
        collector = tw.Collector(env, self.actor, frames_per_batch=rows * settings.steps)
        self.batches = iter(collector)

        self.parts = {"actor": self.actor, "collector": collector}
        for learner in self.learners:
            for name in ("critic", "optimizer", "schedule"):
                self.parts["/".join((*learner.group, name))] = getattr(learner, name)

    def iterate(self) -> None:
        batch = next(self.batches)
        for learner in self.learners:
            learner.update(batch)


def main() -> None:
    settings, options = support.parse_arguments(__doc__, PRESETS)
    if distributed.is_torchelastic_launched():
        if options.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if options.device == "cuda" else "gloo")
    support.train(PPO(settings, options.device), options)
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
