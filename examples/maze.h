// Find the exit of a maze whose floor is slippery. The declaration is in maze.py.
struct Rules : tw::Row {
  // Moves are up, down, left and right. The outer wall keeps every neighbour on the map.
  static TW_FN int dy(int move) { return (move == 1) - (move == 0); }
  static TW_FN int dx(int move) { return (move == 3) - (move == 2); }

  TW_FN bool is_open(int move) const {
    return !tables->walls[state.y + dy(move)][state.x + dx(move)];
  }

  TW_FN void reset() {
    const int start = random().integer(kStarts);
    state.y = tables->starts[start][0];
    state.x = tables->starts[start][1];
  }

  TW_FN void step() {
    tw::Random draw = random();
    const bool slips = draw.uniform() < params.slip;
    const int slipped = draw.integer(4), move = slips ? slipped : action;
    if (is_open(move)) {
      state.y += dy(move);
      state.x += dx(move);
    }
    terminated = state.y == tables->exit[0] && state.x == tables->exit[1];
    reward = terminated ? 1.0f : -0.01f;
  }

  TW_FN void observe() {
    observation[0] = state.y / static_cast<float>(kHeight);
    observation[1] = state.x / static_cast<float>(kWidth);
    for (int move = 0; move < 4; ++move) action_mask[move] = is_open(move);
  }
};
