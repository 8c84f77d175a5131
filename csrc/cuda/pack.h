// The shape of the matrix product's inner block on the GPU: four by four for each thread.
#pragma once

#include "engine/math.h"

namespace tw {

constexpr int kPackWidth = 4;

struct __attribute__((aligned(4 * kPackWidth), may_alias)) Pack {
  float values[kPackWidth];

  TW_FN float& operator[](int i) { return values[i]; }
  TW_FN float operator[](int i) const { return values[i]; }
};

TW_FN Pack broadcast(float value) { return {{value, value, value, value}}; }

TW_FN Pack multiply_add(Pack a, Pack b, Pack c) {
  for (int i = 0; i < kPackWidth; ++i) c[i] = fma(a[i], b[i], c[i]);
  return c;
}

constexpr int kBlockPacks = 1;
constexpr int kBlockOutputs = 4;

}  // namespace tw
