struct Rules : tw::Row {
  TW_FN void reset() { state.cell = random().integer(100); }

  TW_FN void step() { state.cell = (state.cell + (action ? 1 : 99)) % 100; }

  TW_FN void observe() { observation[state.cell / 10][state.cell % 10][clock % 7] = true; }
};
