"""The training and planning examples learn, resume exactly, and run under torchrun."""

import copy
import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from PIL import Image

import torchrl_warp as tw
from benchmarks import learning
from examples import mppi, ppo, sac, support
from torchrl_warp.env import checkpoint

TINY = "--device", "cpu", "--num-envs", 8, "--steps", 20


@pytest.fixture(autouse=True)
def one_thread(set_threads):
    set_threads(1)  # sums, and so whole runs, then come out the same on any number of cores


@pytest.fixture
def run(monkeypatch):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script.__file__, *map(str, arguments)])
        script.main()

    return run


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(tw, "animate", lambda *args, **options: None)
    monkeypatch.setattr(support, "plot", lambda *args: None)


def assert_learns(agent, target, iterations):
    """The benchmark's own measure must start below `target`, and reach it."""
    score, untrained = learning.TASKS[agent.settings.env].score, copy.deepcopy(agent.actor)
    judge = support.make_env(agent.settings, 512, agent.parts["collector"].env.device, seed=99)
    scores = [score(judge, agent.actor, untrained)]
    assert scores[0] < target
    for _ in range(iterations // 5):
        for _ in range(5):
            agent.iterate()
        scores.append(score(judge, agent.actor, untrained))
        if scores[-1] >= target:
            return
    pytest.fail(f"never reached {target}: {scores}")


def assert_same(one, other):
    if isinstance(one, dict):
        assert one.keys() == other.keys()
        one, other = list(one.values()), [other[key] for key in one]
    if isinstance(one, list | tuple):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    else:
        assert torch.equal(one, other) if torch.is_tensor(one) else one == other


@pytest.mark.parametrize("name", list(ppo.PRESETS))
def test_ppo_reaches_its_target(device, name):
    settings = ppo.PRESETS[name]
    agent = ppo.PPO(settings, device)
    assert_learns(agent, learning.TASKS[name].target, settings.iterations)
    collector = agent.parts["collector"]
    assert collector.slow_path_reason is None
    assert agent.actor.unfused_reason(collector.env) is None


def test_sac_learns(device):
    settings = sac.PRESETS["Pendulum"]
    assert_learns(sac.SAC(settings, device), -500, settings.iterations)


def test_a_runner_that_left_the_game_is_neither_a_sample_nor_bootstrapped_from():
    agent = ppo.PPO(replace(ppo.PRESETS["TagContinuous"], num_envs=16))
    batch = next(agent.batches)
    alive, stays = (part["runners", "alive"].squeeze(-1) for part in (batch, batch["next"]))
    caught = ~stays[alive]
    samples = agent.learners[1].samples(batch)["runners"]
    assert caught.any()
    assert len(samples) == alive.sum() < alive.numel()
    reward = batch["next", "runners", "reward"][alive]
    torch.testing.assert_close(samples["value_target"][caught], reward[caught])


def test_evaluation_counts_the_first_episode_of_each_row():
    settings = ppo.PRESETS["CartPole"]
    scores = support.evaluate(support.make_env(settings, 64, "cpu"), None)
    steps = support.make_env(settings, 64, "cpu").rollout(500, break_when_any_done=False)
    lengths = [row.flatten().tolist().index(True) + 1 for row in steps["next", "done"]]
    assert scores == {"return": sum(lengths) / 64}


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("script", "arguments"),
    [(ppo, ["CartPole"]), (ppo, ["TagContinuous"]), (sac, ["--updates", 3, "--capacity", 400])],
    ids=["ppo", "ppo-groups", "sac"],
)
def test_a_resumed_run_equals_an_unbroken_one(run, tmp_path, script, arguments):
    run(script, *arguments, *TINY, "--iterations", 4, "--out", tmp_path / "whole")
    run(script, *arguments, *TINY, "--iterations", 2, "--out", tmp_path / "broken")
    run(script, "--device", "cpu", "--iterations", 4, "--resume", tmp_path / "broken")
    whole, resumed = support.load(tmp_path / "whole"), support.load(tmp_path / "broken")
    assert len(resumed["curve"]) == 5
    assert_same(whole, resumed)


@pytest.mark.usefixtures("no_pictures")
def test_bad_commands_are_refused_and_leave_the_checkpoint_alone(run, tmp_path, capsys):
    run(ppo, *TINY, "--iterations", 1, "--out", tmp_path)
    saved = (tmp_path / support.CHECKPOINT).read_bytes()
    for script, arguments, message in [
        (ppo, ["--out", tmp_path], "holds a run"),
        (ppo, ["--resume", tmp_path / "missing"], "there is no checkpoint"),
        (ppo, ["Pendulum", "--resume", tmp_path, "--gamma", 0.5], "cannot change env, gamma"),
        (sac, ["--resume", tmp_path], "another script"),
        (ppo, ["--epochs", 0], "--epochs must be"),
        (ppo, ["--gamma", 99], "--gamma must be at most 1"),
        (ppo, ["--num-envs", 2, "--steps", 2, "--minibatches", 8], "--minibatches must be"),
        (ppo, ["--learning-rate", "nan"], "--learning-rate must be"),
    ]:
        with pytest.raises(SystemExit):
            run(script, *arguments)
        assert message in capsys.readouterr().err
    assert (tmp_path / support.CHECKPOINT).read_bytes() == saved


@pytest.mark.usefixtures("no_pictures")
def test_two_processes_share_one_batch_and_one_policy(run, tmp_path):
    arguments = "TagContinuous", *TINY, "--iterations", 1
    run(ppo, *arguments, "--out", tmp_path / "one")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    loopback = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port]
    command = [*torchrun, *loopback, ppo.__file__, *arguments, "--out", tmp_path / "two"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(list(map(str, command)), env=environment, check=True, timeout=400)

    first, second = support.load(tmp_path / "two")["ranks"]
    for part in ("actor", "taggers/critic", "runners/critic", "runners/optimizer"):
        assert_same(first[part], second[part])
    assert first["runners/optimizer"]["state"]

    def observations(state):
        return checkpoint.load_tensordict(state["collector"]["carried"], "cpu")[
            "runners", "observation"
        ]

    (whole,) = support.load(tmp_path / "one")["ranks"]
    assert torch.equal(torch.cat([observations(first), observations(second)]), observations(whole))
    with (
        Image.open(tmp_path / "two/episode.gif") as gif,
        Image.open(tmp_path / "two/curve.png") as png,
    ):
        assert gif.n_frames > 1
        assert png.convert("L").getextrema() == (0, 255)
    with pytest.raises(SystemExit, match="saved by 2 process"):
        run(ppo, "--device", "cpu", "--resume", tmp_path / "two")


def test_the_planner_predicts_exactly_what_its_plan_earns(device):
    env, model = (tw.make("Pendulum", n, device=device, seed=n, episode_stats=True) for n in (2, 6))
    start, actions = env.reset(), torch.randn(10, 2, 3, 1, device=device)
    predicted = mppi.Planner(env, model).returns(actions)
    played = env.rollout(10, actions=actions[:, :, 1], tensordict=start, auto_reset=False)
    assert torch.equal(predicted[:, 1], played["next", "reward"].sum(1))


def test_the_planner_swings_up(run, tmp_path, capsys, device):
    run(mppi, "--episodes", 3, "--device", device, "--out", tmp_path / "plan.gif")
    printed = capsys.readouterr().out.split("episodes:")[1].split()[0]
    assert float(printed) > -400  # random actions earn about -1200
    with Image.open(tmp_path / "plan.gif") as gif:
        assert gif.n_frames > 20


def test_the_benchmark_says_when_a_run_is_cut_off(run, capsys, monkeypatch):
    monkeypatch.setitem(learning.TASKS, "CartPole", replace(learning.TASKS["CartPole"], seconds=0))
    run(learning, "--tasks", "CartPole", "--seeds", 0, "--peer-seconds", 0)
    assert "cut off" in capsys.readouterr().out
