// Shows the bits of a random number as flags, so that a huge batch takes few bytes.
struct Rules : tw::Row {
  TW_FN void reset() { state.number = random().integer(1 << 24); }

  TW_FN void step() { state.number = random().integer(1 << 24) ^ action; }

  TW_FN void observe() {
    for (int i = 0; i < kLamps; ++i) observation[i] = state.number >> (i % 24) & 1;
  }
};
