struct Rules : tw::Row {
  TW_FN void reset() {
    tw::once([&] { state.stones = uint64_t{random().bits()} << 32 | 1; });
  }

  TW_FN void step() {
    tw::each(kAgents, [&](int i) {
      scratch.push[i] += 100 * (action[i] + 1);
      state.tilt[i] -= 50 + action[i];
    });
    const int pushed = tw::sum_over(kAgents, [&](int i) { return scratch.push[i]; });
    tw::each(kCells, [&](int c) {
      state.paint[c] += pushed + c;
      state.lit[c] = state.paint[c] & 6;
    });
    tw::once([&] {
      state.stones = state.stones << 7 | state.stones >> 57;
      state.score -= int64_t{pushed} << 30;
      reward[0] = pushed;
    });
  }

  TW_FN void observe() {
    tw::each(kAgents, [&](int i) {
      TW_UNROLL
      for (int c = 0; c < kCells; ++c) image[i][c] = state.paint[c] + i;
      TW_UNROLL
      for (int c = 0; c < 3; ++c) action_mask[i][c] = state.lit[c];
      tilt[i] = state.tilt[i] + scratch.push[i];
      info.rank[i] = i;
    });
    tw::once([&] {
      info.score = state.score;
      if (clock % 2) info.odd = true;
    });
  }
};
