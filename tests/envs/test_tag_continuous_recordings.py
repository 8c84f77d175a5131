"""TagContinuous against episodes recorded from WarpDrive's own CPU environment."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from torchrl_warp.envs import TagContinuous


@pytest.mark.parametrize("name", ["full", "nearest", "no_exit", "110_agents"])
def test_running_freely_from_the_start_matches_warpdrive(name, device):
    recording = np.load(Path(__file__).parents[1] / "data" / f"continuous_{name}.npz")
    config, lengths = json.loads(str(recording["config"])), recording["length"]
    env = TagContinuous(len(lengths), device=device, seed=0, **config)
    taggers = config["num_taggers"]

    def everyone(td, key):
        return torch.cat([td["taggers", key], td["runners", key]], 1).cpu().numpy()

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, equal_nan=False)

    td = env.reset()
    assert_close(everyone(td, "observation"), recording["observation"][:, 0])
    for t, action in enumerate(torch.as_tensor(recording["action"], device=device).unbind(1)):
        td["taggers", "action"], td["runners", "action"] = action[:, :taggers], action[:, taggers:]
        td, live = env.step(td).pop("next"), t < lengths
        assert_close(everyone(td, "observation")[live], recording["observation"][live, t + 1])
        assert_close(everyone(td, "reward")[..., 0], recording["reward"][:, t])
        assert td["terminated"].flatten().tolist() == (t + 1 >= lengths).tolist()
    assert (~td["runners", "alive"].flatten(1).any(1)).tolist() == recording["all_tagged"].tolist()
    assert td["truncated"].flatten().tolist() == (lengths == config["episode_length"]).tolist()
