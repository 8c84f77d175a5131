// The rules of pig.py.
struct Rules : tw::Row {
  TW_FN void reset() { state.player = random().integer(kPlayers); }

  TW_FN void step() {
    const int die = action ? 0 : 1 + random().integer(6);
    const int banked = action ? state.pot : 0;
    state.score[state.player] += banked;
    terminated = state.score[state.player] >= kGoal;
    for (int p = 0; p < kPlayers; ++p) reward[p] = p == state.player ? banked : -banked / 4.0f;
    state.pot = die > 1 ? state.pot + die : 0;
    if (die <= 1) state.player = (state.player + 1) % kPlayers;
  }

  TW_FN void observe() {
    observation[0] = state.pot;
    observation[1] = state.score[state.player];
    action_mask[0] = true;
    action_mask[1] = state.pot > 0;
  }
};
