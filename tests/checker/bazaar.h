// Buyers choose among the stalls still open, and may leave; a seller sets two prices.
struct Rules : tw::Row {
  TW_FN void reset() {
    tw::each(kAgents, [&](int i) { state.purse[i] = random(i).uniform(1, 2); });
    tw::once([&] { state.closed = random(kAgents).integer(3); });
  }

  TW_FN void step() {
    tw::each(kAgents, [&](int i) {
      const float cost = (action[i][0] + 0.5f * action[i][1]) * action[kAgents - 1][0];
      reward[i] = state.purse[i] > 0 ? params.noise * random(i).normal() - cost : 0;
      state.purse[i] -= i < kAgents - 1 && state.purse[i] > 0 ? action[i][0] : 0;
    });
    const int left = tw::sum_over(kAgents - 1, [&](int i) { return state.purse[i] > 0; });
    tw::once([&] {
      state.closed = (state.closed + 1) % 3;
      terminated = left == 0;
    });
  }

  TW_FN void observe() {
    tw::each(kAgents, [&](int i) {
      observation[i][0] = state.purse[i];
      observation[i][i < kAgents - 1 ? 1 : 2] = tables->rent;
      alive[i][0] = state.purse[i] > 0;
      stall_closed[i] = state.closed;
      for (int k = 0; k < 5; ++k) action_mask[i][k] = k != state.closed;
    });
    tw::once([&] { overview[1][0] = clock; });
  }
};
