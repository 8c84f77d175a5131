"""What a GPU needs of the collectors, shown against stand-ins for torch's CUDA calls."""

import gc
from unittest import mock

import pytest
import torch
from contract.support import IDS, assert_same, reacting
from torchrl.collectors import Collector
from torchrl.envs import StepCounter, TransformedEnv, VecNormV2

import torchrl_warp as tw
from torchrl_warp.batches import in_kernel


def pendulum(device="cpu"):
    return tw.make("Pendulum", 4, seed=0, device=device)


@pytest.mark.parametrize("options", [{}, {"interruptor": mock.Mock(collection_stopped=bool)}])
def test_our_collector_never_changes_streams(options, monkeypatch):
    collector = tw.Collector(pendulum(), frames_per_batch=8, return_same_td=True, **options)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)  # which is what TorchRL goes by
    monkeypatch.setattr(torch.cuda, "Stream", side := mock.Mock(side_effect=AssertionError))
    assert next(iter(collector)).shape == (4, 2)
    side.assert_not_called()


@pytest.fixture
def streams(monkeypatch):
    """An environment that believes it is on the first of two streams, and the current one."""
    gc.collect()  # or an earlier test's collector might close its environment meanwhile
    env, first, second = pendulum(), mock.Mock(), mock.Mock()
    env.engine._stream, current = first, [first]
    monkeypatch.setattr(torch.cuda, "current_stream", lambda *_: current[0])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return env, first, second, current


@pytest.mark.parametrize(
    "use",
    [
        lambda env: env.reset(),
        lambda env: env.rand_step(),
        lambda env: env.get_state(),
        lambda env: env.set_params(g=1),
        lambda env: env.set_seed(1),
        lambda env: env.rollout(2),
    ],
)
def test_an_environment_orders_its_rows_when_the_stream_changes(use, streams):
    env, first, second, current = streams
    use(env)
    current[0] = second
    use(env)
    second.wait_stream.assert_called_once_with(first)
    first.wait_stream.assert_not_called()


def test_the_stock_collector_waits_before_its_policy_looks(streams):
    env, _, second, current = streams
    act, waits = reacting(env), []
    collector = Collector(
        env, lambda td: waits.append(second.wait_stream.call_count) or act(td), frames_per_batch=4
    )
    current[0] = second
    waits.clear()
    next(iter(collector))
    assert waits == [1]


def test_a_long_rollout_is_queued_a_part_at_a_time(streams, monkeypatch):
    env, first, *_ = streams
    monkeypatch.setitem(in_kernel._WORK_PER_CALL, "cpu", 1)
    env.rollout(5, break_when_any_done=False)
    assert first.synchronize.call_count == 5


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TransformedEnv(env, StepCounter())])
def test_a_batch_waits_for_the_device_once(wrap, streams):
    env, first, *_ = streams
    collector = tw.Collector(wrap(env), frames_per_batch=40)
    next(iter(collector))
    assert first.synchronize.call_count == 1


@pytest.mark.parametrize("kind", [Collector, tw.Collector])
@pytest.mark.parametrize("wrap", [lambda env: env, TransformedEnv])
def test_actions_from_a_gpu_have_arrived_before_the_step(kind, wrap, monkeypatch):
    env, events = pendulum(), []
    act, step = reacting(env), env.engine.step
    monkeypatch.setattr(env.engine, "step", lambda *a, **k: events.append("step") or step(*a, **k))
    with mock.patch("torch.cuda.is_available", return_value=True):
        collector = kind(wrap(env), lambda td: events.append("act") or act(td), frames_per_batch=8)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *_: events.append("wait"))
    events.clear()
    Collector.rollout(collector) if kind is Collector else collector.stock_rollout()
    assert events == ["act", "wait", "step"] * 2


@pytest.mark.parametrize("options", [{}, {"interruptor": mock.Mock(collection_stopped=bool)}])
def test_ids_stay_beside_the_rows(options, device):
    env = TransformedEnv(pendulum(device), StepCounter())
    collector = tw.Collector(env, frames_per_batch=8, **options)
    collector.load_state_dict(collector.state_dict())
    collector.reset([1])
    assert next(iter(collector))[IDS].device == env.device


@pytest.mark.filterwarnings("ignore:Support of VecNormV2")
def test_a_transforms_extra_state_is_moved_to_the_environment(monkeypatch):
    env = TransformedEnv(pendulum(), VecNormV2(["observation"]))
    state = env.transform.state_dict()
    monkeypatch.setattr(TransformedEnv, "device", torch.device("meta"))
    env.load_state_dict(state)
    assert all(value.is_meta for value in env.transform.get_extra_state().values())


def test_one_seed_gives_one_actor_on_every_device(device):
    def weights(env):
        torch.manual_seed(0)
        return torch.cat([weight.flatten().cpu() for weight in tw.MLPActor(env).parameters()])

    expected = weights(pendulum())
    with torch.device("meta"):  # a draw on the default device would give no numbers
        assert torch.equal(weights(pendulum(device)), expected)


def test_reused_tensors_outlive_inference_mode(device):
    collector = tw.Collector(pendulum(device), frames_per_batch=8, return_same_td=True)
    with torch.inference_mode():
        batch = next(iter(collector))
    assert not any(value.is_inference() for value in batch.values(True, True))
    assert_same(next(iter(collector)), batch)


def test_no_frames_are_refused_by_name():
    with pytest.raises(ValueError, match="frames_per_batch"):
        tw.Collector(pendulum(), frames_per_batch=0)
