"""Pgx's board games, under random legal moves or MLPActor's network."""

import math
from typing import Any

import torch

from benchmarks.harness.cases import Case
from benchmarks.harness.timing import Job
from benchmarks.peers.scans import jax_on, mlp, scan_job

PGX_IDS = {
    "TicTacToe": "tic_tac_toe",
    "ConnectFour": "connect_four",
    "Othello": "othello",
    "Hex": "hex",
    "Go": "go_9x9",
}


def pgx_scan(case: Case, device: torch.device, steps: int, shards: int = 1) -> Job:
    """Keeps the time-major observations, masks, players, actions, rewards and flags."""
    jax, rows = jax_on(device), case.num_envs // shards
    import pgx
    from pgx.experimental import auto_reset

    jnp, env = jax.numpy, pgx.make(PGX_IDS[case.env])
    network = mlp(jax, math.prod(env.observation_shape), env.num_actions)
    advance = jax.vmap(auto_reset(env.step, env.init))

    def choose(state: Any, key: Any) -> tuple[Any, Any]:
        legal = state.legal_action_mask
        if case.policy == "random":  # one draw for a row, where Pgx's own makes one for each action
            rank = jax.random.randint(key, (rows, 1), 0, legal.sum(1, keepdims=True))
            return (legal.cumsum(1) <= rank).sum(1), None
        logits = jnp.where(legal, network(state.observation), -jnp.inf)
        action = jax.random.categorical(key, logits)
        return action, jnp.take_along_axis(jax.nn.log_softmax(logits), action[:, None], 1)

    def step(state: Any, key: Any) -> Any:
        for_policy, for_env = jax.random.split(key)
        action, log_prob = choose(state, for_policy)
        after = advance(state, action, jax.random.split(for_env, rows))
        seen = state.observation, state.legal_action_mask, state.current_player
        return after, (seen, action, log_prob, after.rewards, after.terminated)

    def reset(key: Any) -> Any:
        return jax.vmap(env.init)(jax.random.split(key, rows))

    return scan_job(jax, reset, step, rows, steps, shards)
