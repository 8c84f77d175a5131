"""Pgx as the original of the board games. Run this file to record its games again."""

import functools
import itertools
from pathlib import Path

import numpy as np

import torchrl_warp as tw

RECORDINGS = Path(__file__).parents[1] / "data" / "board_games"
IDS = {
    "TicTacToe": "tic_tac_toe",
    "ConnectFour": "connect_four",
    "Othello": "othello",
    "Hex": "hex",
    "Go": "go_9x9",
}
SHOWN = {  # our keys, and Pgx's
    "observation": "observation",
    "action_mask": "legal_action_mask",
    "player": "current_player",
    "reward": "rewards",
    "terminated": "terminated",
}


@functools.cache
def compiled(name, **config):
    import jax
    import pgx.go

    game = pgx.go.Go(**{"size": 9, **config}) if name == "Go" else pgx.make(IDS[name])
    return jax.jit(lambda seed: game.init(jax.random.key(seed))), jax.jit(game.step)


def bitboard(flags):
    packed = np.packbits(np.ravel(flags), bitorder="little")
    return np.pad(packed, (0, -len(packed) % 8)).view(np.uint64)


class PgxGame(tw.Original):
    """After an illegal move only the rewards and flags are compared: Pgx plays it anyway."""

    takes_masked_actions = True

    def __init__(self, name, **config):
        self.name, (self._init, self._step) = name, compiled(name, **config)

    def reset(self, seed):
        self.game, self.was_legal = self._init(seed), True
        return self.observed()

    def step(self, action):
        self.was_legal = np.asarray(self.game.legal_action_mask)[action]
        self.game = self._step(self.game, action)
        return self.observed(), np.asarray(self.game.rewards), self.game.terminated, False

    def observed(self):
        seen = {"observation": self.game.observation} if self.was_legal else {}
        seen |= {"action_mask": self.game.legal_action_mask, "player": self.game.current_player}
        return {name: np.asarray(value) for name, value in seen.items()}

    def state(self):
        state = {"player": int(self.game.current_player)}
        if self.was_legal:
            planes = np.asarray(self.game.observation)
            if self.name == "ConnectFour":
                planes = np.pad(planes[::-1], ((0, 1), (0, 0), (0, 0))).transpose(1, 0, 2)
            state |= {"mine": bitboard(planes[..., 0]), "theirs": bitboard(planes[..., 1])}
        return state


def _random_games(name, count):
    """Each game's kind, seed and moves. A few are illegal, and passes and swaps are favoured."""
    import jax

    init, step = (jax.jit(jax.vmap(each)) for each in compiled(name))
    games, rows, random = init(np.arange(count)), np.arange(count), np.random.default_rng(0)
    moves, took_last = [], np.zeros(count, bool)
    while not (was_over := np.asarray(games.terminated)).all():
        legal = np.asarray(games.legal_action_mask)
        is_free = ~np.asarray(games.observation)[..., :2].any(-1).reshape(count, -1)
        ko = np.asarray(getattr(games._x, "ko", -np.ones(count, int)))
        priority = random.random(legal.shape) + 2 * (legal ^ (random.random((count, 1)) < 0.005))
        priority[:, -1] += random.random(count) < 0.02
        action = priority.argmax(1)
        moves.append(action)
        games = step(games, action)
        is_last = action == legal.shape[1] - 1
        took_last |= is_last
        traits = [
            legal[rows, action],
            is_last,
            took_last & (name == "Hex"),
            np.asarray(games.rewards)[rows, np.asarray(games.current_player)],
            is_free[rows, action % is_free.shape[1]],
            ko == action,
            np.asarray(getattr(games._x, "is_psk", False)) & legal[rows, action],
            len(moves) % 2,
            len(moves) == 2 * is_free.shape[1],
            ~np.asarray(games.observation)[..., 0].any((1, 2)),
        ]
        kinds = np.stack(np.broadcast_arrays(*traits), 1)
        for row in np.flatnonzero(np.asarray(games.terminated) & ~was_over):
            yield tuple(kinds[row]), row, [each[row] for each in moves]


def record(name, count=2000):
    """Keeps one game of each kind of ending. A game's first frame has the action -1."""
    init, step = compiled(name)
    frames = []
    for seed, moves in {kind: game for kind, *game in _random_games(name, count)}.values():
        games = itertools.accumulate(moves, step, initial=init(seed))
        for action, game in zip([-1, *moves], games, strict=True):
            frames.append([action, *(np.asarray(getattr(game, key)) for key in SHOWN.values())])
    columns = zip(("action", *SHOWN), map(np.array, zip(*frames, strict=True)), strict=True)
    np.savez_compressed(RECORDINGS / f"{IDS[name]}.npz", **dict(columns))


def recorded(name):
    """Each game, as a dict of arrays with one entry for each frame."""
    data = dict(np.load(RECORDINGS / f"{IDS[name]}.npz"))
    starts = np.flatnonzero(data["action"] < 0)[1:]
    parts = (np.split(values, starts) for values in data.values())
    return [dict(zip(data, game, strict=True)) for game in zip(*parts, strict=True)]


if __name__ == "__main__":
    for name in IDS:
        record(name)
