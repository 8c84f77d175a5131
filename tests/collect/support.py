"""What two workers must yield: the batches of one collector with all of their rows."""

import torch
from contract.support import assert_same

import torchrl_warp as tw

ROWS, STEPS = 600, 9  # large enough for batches to come from recycled memory
FRAMES = 2 * ROWS * STEPS


class Pendulum(tw.envs.Pendulum):
    """A user's own class, which can tell how many threads its worker has."""

    @property
    def threads(self):
        return torch.get_num_threads()


def make(env_class=Pendulum, rows=ROWS, **options):
    return env_class(rows, device="cpu", seed=0, episode_length=4, **options)


def whole(env_class=Pendulum, policy=None):
    return iter(tw.Collector(make(env_class, 2 * ROWS), policy, frames_per_batch=FRAMES))


def brake(tensordict):
    """A policy that pickles, and draws nothing."""
    return tensordict.set("action", -tensordict["observation"][:, 2:])


def assert_rows(batch, expected):
    """Trajectory ids aside, since workers race for them."""
    assert_same(batch.exclude("collector").reshape(-1, STEPS), expected.exclude("collector"))


@torch.no_grad()
def learn(actor):
    for weight in actor.parameters():
        weight.add_(torch.randn_like(weight), alpha=0.1)
