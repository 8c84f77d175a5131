"""Train a policy with PPO, in one process or under torchrun."""

import argparse
import os

import torch
from torch import distributed

from torchrl_warp.commands import _training
from torchrl_warp.learn import processes
from torchrl_warp.learn.ppo import PPO
from torchrl_warp.learn.presets import PRESETS
from torchrl_warp.learn.upgrade import upgraded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _training.add_arguments(parser, PRESETS)


def run(arguments: argparse.Namespace) -> int:
    if is_launched := distributed.is_available() and distributed.is_torchelastic_launched():
        if arguments.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if arguments.device == "cuda" else "gloo")
    session = _training.Session(arguments, PRESETS, upgraded)
    preset, count = session.settings, processes.count()
    rows, rest = divmod(preset.num_envs, count)
    if rest:
        raise ValueError(f"{count} processes cannot share num_envs={preset.num_envs} equally")
    # With one seed and their own offsets, the processes hold the rows of one large batch.
    env = preset.make_env(rows, session.device, env_offset=processes.rank() * rows)
    session.train(PPO(env, **preset.ppo_settings()))
    if is_launched:
        distributed.destroy_process_group()
    return 0
