// The rules of `Market` in test_shapes.py.
struct Rules : tw::Row {
  TW_FN void reset() {
    tw::each(kAgents, [&](int i) { state.wealth[i] = random(i).uniform(-1, 1); });
  }

  TW_FN void step() {
    tw::each(kAgents, [&](int i) {
      float gain = 0;
      for (int k = 0; k < 3; ++k) gain += (k + 1) * action[i][k];
      reward[i] = gain * tables->prices[clock % 4][i % 2];
      state.wealth[i] += reward[i];
    });
    tw::once([&] { terminated = state.wealth[0] > 3; });
  }

  TW_FN void observe() {
    tw::each(kAgents, [&](int i) {
      own_wealth[i] = state.wealth[i];
      for (int k = 0; k < (i < 2 ? 2 : 6); ++k) view[i][k] = i + 10 * k;
      if (i < 2) {
        for (int k = 0; k < 5; ++k) action_mask[i][k] = (k + i + clock) % 2;
        rank[i] = clock + i;
      }
    });
    tw::once([&] {
      market_late = clock > 2;
      market_day[0] = clock;
    });
  }
};
