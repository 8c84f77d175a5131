// Counter-based random numbers: a draw is a function of where it is made, not of earlier draws.
#pragma once

#include "engine/math.h"

namespace tw {

struct Bits64 {
  uint32_t low, high;
};

// Threefry-2x32 with 13 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
// It has no multiplications, so it vectorises well on any CPU.
TW_FN Bits64 threefry(Bits64 key, Bits64 counter) {
  const uint32_t keys[3] = {key.low, key.high, key.low ^ key.high ^ 0x1bd11bda};
  uint32_t a = counter.low + keys[0], b = counter.high + keys[1];
  unroll<0, 13>([&](auto round) TW_INLINE {
    constexpr int kRotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    constexpr int kRotation = kRotations[round % 8], kInjection = round / 4 + 1;
    a += b;
    b = ((b << kRotation) | (b >> (32 - kRotation))) ^ a;
    if constexpr (round % 4 == 3) {
      a += keys[kInjection % 3];
      b += keys[(kInjection + 1) % 3] + kInjection;
    }
  });
  return {a, b};
}

// Who is drawing. Each has streams of its own.
enum class Drawer : uint32_t { kRules, kPolicy, kPool };

class Random {
 public:
  TW_FN Random(Bits64 episode_key, int clock, Drawer drawer, uint32_t stream)
      : key_{episode_key.low + static_cast<uint32_t>(drawer), episode_key.high + stream},
        clock_(clock) {}

  // This stream as it will be after that many further calls of `bits`.
  TW_FN Random after(uint32_t draws) const {
    Random later = *this;
    later.draws_ += draws;
    return later;
  }

  TW_FN uint32_t bits() {
    const Bits64 pair = threefry(key_, {clock_, draws_ / 2});
    return draws_++ % 2 ? pair.high : pair.low;
  }

  // In [0, 1).
  TW_FN float uniform() { return static_cast<int32_t>(bits() >> 8) * 0x1p-24f; }

  TW_FN float uniform(float low, float high) { return low + (high - low) * uniform(); }

  // In 0 .. count - 1.
  TW_FN int integer(int count) {
    return static_cast<int>(uint64_t{bits()} * static_cast<uint32_t>(count) >> 32);
  }

  // In low .. high - 1.
  TW_FN int integer(int low, int high) { return low + integer(high - low); }

  // Standard normal, by Box and Muller.
  TW_FN float normal() {
    const float radius = sqrt(-2 * log(1 - uniform()));
    return radius * cos(2 * kPi * uniform());
  }

 private:
  Bits64 key_;
  uint32_t clock_;
  uint32_t draws_ = 0;
};

}  // namespace tw
