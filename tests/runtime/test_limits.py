import pytest
import torch

import torchrl_warp as tw
from torchrl_warp.runtime import memory


@pytest.mark.parametrize(("limit", "fits"), [("1000000\n", False), ("max\n", True)])
def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, limit, fits):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "memory.max", tmp_path / "absent"])
    monkeypatch.setattr(memory, "_host_bytes", memory._host_bytes.__wrapped__)
    env = tw.make("Pendulum", 1000, device="cpu")
    if fits:
        assert env.rollout(100, break_when_any_done=False).bytes() > 1_000_000
    else:
        with pytest.raises(MemoryError, match="has 1,000,000"):
            env.rollout(100, break_when_any_done=False)


def test_an_unbounded_spec_holds_no_copy_of_its_limits():
    spec = tw.make("Pendulum", 1000, device="cpu").observation_spec["observation"]
    assert spec == spec.clone()
    assert torch.equal(spec.space.low, spec.clone().space.low)
    assert spec.space.low.untyped_storage().nbytes() == 4


@pytest.mark.slow
def test_a_tensor_of_more_than_two_to_the_31_elements(device, monkeypatch):
    """Needs 9 GB. It only resets, so it can do without the room that steps would need."""
    monkeypatch.setattr(memory, "require", lambda *_: None)
    config = {"num_taggers": 1100, "grid_length": 60, "reset_pool_size": 99, "seed": 0}
    seen = tw.make("TagGridWorld", 446, device=device, **config).reset()["taggers", "observation"]
    assert seen[:-1].numel() > 2**31
    for row in 0, 222, 443, 445:
        alone = tw.make("TagGridWorld", device=device, env_offset=row, **config).reset()
        assert torch.equal(seen[row], alone["taggers", "observation"][0])
