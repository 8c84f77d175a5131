// The shape of the matrix product's inner block on the CPU: twelve vector accumulators.
#pragma once

#include "engine/math.h"

namespace tw {

#if defined(__AVX512F__)
constexpr int kPackWidth = 16;
#elif defined(__AVX__)
constexpr int kPackWidth = 8;
#else
constexpr int kPackWidth = 4;
#endif

typedef float Pack __attribute__((vector_size(4 * kPackWidth), may_alias));

TW_FN Pack broadcast(float value) { return value - Pack{}; }

TW_FN Pack multiply_add(Pack a, Pack b, Pack c) {
#ifdef __FMA__  // GCC vectorises the loop below, but then loads the weights wastefully
  asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#else
  for (int i = 0; i < kPackWidth; ++i) c[i] = fma(a[i], b[i], c[i]);
#endif
  return c;
}

constexpr int kBlockPacks = 2;
constexpr int kBlockOutputs = 6;

}  // namespace tw
