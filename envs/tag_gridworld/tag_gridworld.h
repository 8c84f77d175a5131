// WarpDrive's TagGridWorld: taggers chase one runner, the last agent, over a square grid.
struct Rules : tw::Row {
  static constexpr bool kFillsObservations = true;
  static constexpr int kRunner = kAgents - 1;

  // What every agent sees in full mode, before its own one-hot entry is set.
  float scene[4 * kAgents + 1];

  TW_FN void reset() {
    tw::each(kAgents, [&](int i) {
      state.x[i] = tables->start_x[i];
      state.y[i] = tables->start_y[i];
    });
  }

  TW_FN void step() {
    const int edge = tables->grid_length;
    tw::each(kAgents, [&](int i) {
      const int x = state.x[i] + (action[i] == 1) - (action[i] == 2);
      const int y = state.y[i] + (action[i] == 3) - (action[i] == 4);
      state.x[i] = tw::clamp(x, 0, edge);
      state.y[i] = tw::clamp(y, 0, edge);
      const bool hit_wall = (x != state.x[i]) | (y != state.y[i]);
      reward[i] = hit_wall * -params.wall_hit_penalty;
    });

    const bool tagged = tw::sum_over(kRunner, [&](int i) { return distance_squared(i) == 0; });
    const float for_tagger = tagged ? params.tag_reward_for_tagger : -params.step_cost_for_tagger;
    const float for_runner = tagged ? -params.tag_penalty_for_runner : params.step_cost_for_tagger;
    tw::each(kAgents, [&](int i) { reward[i] += i == kRunner ? for_runner : for_tagger; });
    tw::once([&] { terminated = tagged || clock >= episode_length; });
  }

  TW_FN void observe() {
    const float edge = tables->grid_length, time = static_cast<float>(clock) / episode_length;
    tw::each(kAgents, [&](int i) {
      scene[i] = state.x[i] / edge;
      scene[kAgents + i] = state.y[i] / edge;
    });
    kFullObservation ? observe_everyone(time) : observe_opponent(time);
  }

  TW_FN void observe_everyone(float time) {
    tw::each(kAgents, [&](int i) {
      scene[2 * kAgents + i] = i == kRunner;
      scene[3 * kAgents + i] = 0;
    });
    tw::once([&] { scene[4 * kAgents] = time; });
    tw::each(kAgents, [&](int i) {
      for (int k = 0; k <= 4 * kAgents; ++k) observation[i][k] = scene[k];
      observation[i][3 * kAgents + i] = 1;
    });
  }

  TW_FN void observe_opponent(float time) {
    const int least = tw::min_over(kRunner, [&](int i) { return distance_squared(i); });
    const int nearest =
        tw::min_over(kRunner, [&](int i) { return distance_squared(i) == least ? i : kRunner; });
    const float *x = scene, *y = scene + kAgents;
    auto show = [&](int i, int opponent, float type) {
      const float seen[] = {x[i], y[i], x[opponent], y[opponent], type, time};
      for (int k = 0; k < 6; ++k) observation[i][k] = seen[k];
    };
    tw::each(kRunner, [&](int i) { show(i, kRunner, 0); });
    tw::once([&] { show(kRunner, nearest, 1); });
  }

  TW_FN int distance_squared(int tagger) const {
    return tw::square(state.x[tagger] - state.x[kRunner]) +
           tw::square(state.y[tagger] - state.y[kRunner]);
  }
};
