import json
import sys

from benchmarks import plot, rollout
from benchmarks.harness.routes import ROUTES


def test_the_rollout_benchmark_reports_every_route(tmp_path, monkeypatch, capsys):
    path = tmp_path / "results.json"
    options = "--env Pendulum --num-envs 3 --steps 4 --seconds 0.001 --device cpu --json"
    monkeypatch.setattr(sys, "argv", ["rollout", *options.split(), str(path)])
    rollout.main()
    results = json.loads(path.read_text())["results"]
    assert [row["route"] for row in results] == list(ROUTES)
    assert all(row["num_envs"] == 3 and row["env_steps_per_s"] > 0 for row in results)
    assert "agent steps/s" in capsys.readouterr().out


def test_the_plot_shows_each_peer_at_its_best():
    rates = {"tw.Collector": 9, "kernel": 20, "gymnax scan": 2, "gymnax scan, pmap over cores": 3}
    case = {"env": "CartPole", "num_envs": 4096, "policy": "random"}
    results = [{**case, "route": route, "env_steps_per_s": rate} for route, rate in rates.items()]
    assert plot.best_rates(results) == {"CartPole, 4,096 envs": {"tw.Collector": 9, "gymnax": 3}}
