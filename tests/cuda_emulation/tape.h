struct Rules : tw::Row {
  TW_FN void reset() { state.head = random().integer(120); }

  TW_FN void step() {
    state.head = (state.head + (action ? 1 : 119)) % 120;
    reward = state.cells[state.head] += random().uniform();
  }

  TW_FN void observe() {
    observation[0] = state.head;
    observation[1] = state.cells[state.head];
  }
};
