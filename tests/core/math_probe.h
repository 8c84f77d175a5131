// Not a game: it shows the engine's maths and random draws to test_math.py.
struct Rules : tw::Row {
  TW_FN void reset() {}

  TW_FN void step() { state.x = action[0]; }

  TW_FN void observe() {
    sin = tw::sin(state.x);
    cos = tw::cos(state.x);
    wrapped = tw::wrap_angle(state.x);
    exp = tw::exp(state.x);
    tanh = tw::tanh(state.x);
    log = tw::log(state.x);
    clamped_log = tw::clamp(log, -1.0f, 1.0f);

    auto word = [&](int i) { return static_cast<uint32_t>(state.block[i]); };
    const tw::Bits64 block = tw::threefry({word(2), word(3)}, {word(0), word(1)});
    cipher[0] = block.low;
    cipher[1] = block.high;

    tw::Random draw = random();
    bits = draw.bits();
    unit = draw.uniform();
    uniform = draw.uniform(-2, 5);
    integer = draw.integer(7);
    normal = draw.normal();
    other_stream = random(3).bits();
  }
};
