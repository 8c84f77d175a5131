struct Rules : tw::Row {
  static constexpr int kVoters = kAgents - 1;

  TW_FN void reset() {
    tw::once([&] { state.mood = random().normal(); });
  }

  TW_FN void step() {
    tw::scatter(kVoters, [&](int i) {
      tw::fetch_add(state.votes[static_cast<int>(action[i][0])], 1 + action[i][1]);
    });
    const int fewest = tw::min_over(3, [&](int c) { return state.votes[c]; });
    const int total = tw::sum_over(3, [&](int c) { return state.votes[c]; });
    const float mood = state.mood;
    tw::each(kAgents, [&](int i) { reward[i] = mood * fewest / total; });
    tw::once([&] {
      state.mood = tw::tanh(mood + action[kVoters][0]);
      terminated = state.mood > 0.7f;
    });
  }

  TW_FN void observe() {
    tw::each(3, [&](int c) { tally[c] = state.votes[c]; });
    tw::each(kAgents, [&](int i) {
      observation[i][0] = tw::exp(state.mood);
      for (int c = 0; c < 5; ++c) action_mask[i][c] = (c + i + clock) % 3 != 0;
    });
  }
};
