"""What an actor's kernel does differently on a GPU. No GPU is needed to ask."""

import pytest
import torch

from torchrl_warp.policies.kernel import GroupNetwork, may_use_tensor_cores, slower_reason

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("precision", "device", "capability", "expected"),
    [
        ("highest", CUDA, (9, 0), False),
        ("high", CUDA, (9, 0), True),
        ("medium", CUDA, (8, 0), True),
        ("high", CUDA, (7, 5), False),
        ("high", CPU, (9, 0), False),
    ],
)
def test_tensor_cores_follow_torchs_precision(monkeypatch, precision, device, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        assert may_use_tensor_cores(device) == expected
    finally:
        torch.set_float32_matmul_precision(before)


def test_wide_layers_on_many_agents_are_left_to_torch():
    wide, narrow = ((GroupNetwork(None, (width, width)),) for width in (256, 64))
    assert "wide layers" in slower_reason(wide, 65_536, CUDA)
    assert slower_reason(wide, 4096, CUDA) is None
    assert slower_reason(wide, 65_536, CPU) is None
    assert slower_reason(narrow, 65_536, CUDA) is None
