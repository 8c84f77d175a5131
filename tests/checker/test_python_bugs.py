"""Bugs planted around the kernel: in an environment's methods, a collector or a postproc."""

import pytest
import torch
from torchrl.data.postprocs import MultiStep as StockMultiStep

import torchrl_warp as tw
from torchrl_warp.checker import postprocs, routes
from torchrl_warp.checker.compare import Tolerance
from torchrl_warp.checker.scenario import Scenario
from torchrl_warp.checker.session import Session
from torchrl_warp.envs import CartPole, Pendulum
from torchrl_warp.runtime import trajectory_ids

LENGTH = 5  # row r starts r steps ahead, so row 2 is the first to finish, at step 2


def failure(env, **config):
    with pytest.raises(tw.ConsistencyError) as caught:
        tw.check_consistency(env, {"planted": {"episode_length": LENGTH, **config}}, num_envs=3)
    return caught.value


class StaleAfterReset(Pendulum):
    def _reset(self, tensordict, **options):
        stale = self.engine.observe()[0]
        view = super()._reset(tensordict, **options)
        is_partial = tensordict is not None and "_reset" in tensordict
        return view.set("observation", stale) if is_partial else view


class StaleWithoutReference(StaleAfterReset):
    reference = None


class LosesFinalObservation(Pendulum):
    def step_and_restart(self, tensordict):
        frame, following = super().step_and_restart(tensordict)
        frame["next", "observation"] = following["observation"].clone()
        return frame, following


class SwapsFlags(Pendulum):
    def _step(self, tensordict):
        after = super()._step(tensordict)
        after["terminated"], after["truncated"] = after["truncated"], after["terminated"]
        return after


class IgnoresResetMask(Pendulum):
    def _reset(self, tensordict, **options):
        return super()._reset(None, **options)


class IgnoresStepMask(Pendulum):
    def _step(self, tensordict):
        return super()._step(tensordict.exclude("_step"))


class OneValueOff(Pendulum):
    def _step(self, tensordict):
        after = super()._step(tensordict)
        if self.get_state()["episode", "clock"][1] == 4:
            after["observation"][1, 1] += 2e-5
        return after


class RewardsFinishedRows(Pendulum):
    def _step(self, tensordict):
        after = super()._step(tensordict)
        return after.set("reward", after["reward"] + tensordict["done"])


class RollsOutOtherRewards(Pendulum):
    def rollout(self, steps, *args, **options):
        batch = super().rollout(steps, *args, **options)
        batch["next", "reward"][2, 7:] *= 1 + 2e-7
        return batch


@pytest.mark.parametrize(
    ("env", "check", "key", "step", "row"),
    [
        (StaleAfterReset, "reference", "observation", 3, 2),
        (StaleWithoutReference, "set_state", "observation", 3, 2),
        (LosesFinalObservation, "step_and_maybe_reset", ("next", "observation"), 2, 2),
        (SwapsFlags, "reference", ("next", "terminated"), 2, 2),
        (IgnoresResetMask, "reference", ("state", "theta"), 3, 0),
        (IgnoresStepMask, '"_step" mask', ("state", "theta"), 2, 0),
        (OneValueOff, "reference", ("next", "observation"), 3, 1),
        (RewardsFinishedRows, "finished rows", "reward", 2, 2),
        (RollsOutOtherRewards, "rollout(actions", ("next", "reward"), 7, 2),
    ],
)
def test_is_caught_and_located(env, check, key, step, row):
    error = failure(env)
    assert check in error.check
    assert (error.scenario, error.key, error.step, error.row) == ("planted", key, step, row)


def test_reused_output():
    class Reuses(Pendulum):
        def _step(self, tensordict):
            after = super()._step(tensordict)
            kept = vars(self).setdefault("kept", after["observation"])
            return after.set("observation", kept.copy_(after["observation"]))

    error = failure(Reuses)
    assert (error.check, error.key) == ("outputs are not aliased", "observation")


def test_one_tensor_under_two_keys():
    class Shares(Pendulum):
        def _step(self, tensordict):
            after = super()._step(tensordict)
            return after.set("done", after["truncated"])

    assert "share memory" in str(failure(Shares))


def test_set_seed_that_does_nothing():
    class Stubborn(Pendulum):
        def set_seed(self, seed, static_seed=False):
            return seed

    assert failure(Stubborn).check == "set_seed against a new instance"


def test_ignored_seed():
    class Fixed(Pendulum):
        def _set_seed(self, seed):
            super()._set_seed(0)

    assert failure(Fixed).check == "another seed differs"


def test_noise_from_outside_the_seed():
    noise = torch.Generator().manual_seed(0)

    class Noisy(Pendulum):
        reference = None

        def _step(self, tensordict):
            after = super()._step(tensordict)
            after["observation"][:, 0] += torch.rand((), generator=noise).item()
            return after

    assert failure(Noisy).check == "two instances with one seed"


def test_wrong_dtype():
    class Doubles(Pendulum):
        def _step(self, tensordict):
            after = super()._step(tensordict)
            return after.set("reward", after["reward"].double())

    assert "('next', 'reward') is torch.float64" in str(failure(Doubles))


def test_a_second_device_one_bit_off():
    class Rounds(Pendulum):
        is_second = False

        def _step(self, tensordict):
            after = super()._step(tensordict)
            if Rounds.is_second:
                after["observation"].view(torch.int32)[1, 2] ^= 1
            return after

    def devices():
        yield torch.device("cpu")
        Rounds.is_second = True
        yield torch.device("cpu")

    scenario = Scenario(Rounds, "planted", {"episode_length": 5}, 3, 2, 0, Tolerance(1e-5, 1e-6))
    with pytest.raises(tw.ConsistencyError, match="CPU against CUDA") as caught:
        Session(Rounds, devices()).check(scenario)
    assert (caught.value.step, caught.value.row, caught.value.feature) == (0, 1, (2,))


def test_trajectory_ids_that_never_change(monkeypatch):
    monkeypatch.setattr(trajectory_ids, "number", lambda _, ids, now, __: ids.copy_(now[:, None]))
    error = failure(Pendulum)
    assert (error.key, error.step, error.row) == (("collector", "traj_ids"), 3, 2)


def test_multistep_that_leaves_terminated_behind(monkeypatch):
    class Bootstraps(StockMultiStep):
        def forward(self, batch):
            flag = batch["next", "terminated"]
            return super().forward(batch).set(("next", "original_terminated"), flag)

    monkeypatch.setattr(postprocs, "MultiStep", Bootstraps)
    error = failure(CartPole, episode_length=100)
    assert error.check == "MultiStep(0.9, 2) against a plain loop"
    assert (error.key, error.actual) == (("next", "terminated"), False)


def test_split_whose_mask_loses_a_frame(monkeypatch):
    def split(batch):
        result = tw.split_trajectories(batch)
        result["collector", "mask"][1, 0] = False
        return result

    monkeypatch.setattr(postprocs, "split_trajectories", split)
    error = failure(Pendulum)
    assert (error.key, error.step, error.row) == (("collector", "mask"), 0, 1)


def test_a_reference_that_sets_the_wrong_shape_is_told_so():
    class Short(Pendulum.reference):
        def observe(self):
            self.observation = [0, 0]

    class Misdescribed(Pendulum):
        reference = Short

    with pytest.raises(ValueError, match=r"(?s)must have shape \(3,\).*reference's observe"):
        tw.check_consistency(Misdescribed)


def test_the_stock_collectors_side_stream_is_waited_for(monkeypatch):
    events = []

    class Recorded(routes.StockCollector):
        def iterator(self):
            events.append("enter")
            yield from super().iterator()
            events.append("leave")

    monkeypatch.setattr(routes, "StockCollector", Recorded)
    monkeypatch.setattr(torch.cpu, "synchronize", lambda device: events.append("wait"))
    tw.check_consistency(Pendulum, {"short": {"episode_length": LENGTH}}, 2, devices="cpu")
    assert "wait enter leave wait" in " ".join(events)
