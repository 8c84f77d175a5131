// A game for tests: every action shows in the state, and the masks keep changing.
struct Rules : tw::Row {
  TW_FN void reset() {
    tw::once([&] { state.x = random().uniform(-1, 1); });
  }

  TW_FN void step() {
    tw::each(kAgents, [&](int i) { reward[i] = action[i][0] - 0.3f * action[i][1]; });
    tw::once([&] {
      for (int i = 0; i < kAgents; ++i) state.x = tw::sin(state.x + reward[i]);
    });
  }

  TW_FN void observe() {
    tw::each(kAgents, [&](int i) {
      spot[i][0] = state.x;
      spot[i][1] = 0.1f * i;
      extra_turn[i] = clock % 3 - 1;
      odd[i][0] = clock & 1;
      tw::Random draw = random(i);
      for (int choice = 0; choice < 7; ++choice) action_mask[i][choice] = draw.integer(2);
    });
  }
};
