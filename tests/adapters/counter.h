// Adds up its actions, in bits that only a 64-bit field has.
struct Rules : tw::Row {
  TW_FN void reset() {}

  TW_FN void step() { state.total += int64_t{action} << 40; }

  TW_FN void observe() {
    observation[0] = state.total >> 40;
    observation[1] = 255;
    info.total = state.total;
  }
};
