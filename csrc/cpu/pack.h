// The shape of the matrix product's inner block on the CPU: twelve vector accumulators.
#pragma once

namespace tw {

#if defined(__AVX512F__)
constexpr int kPackWidth = 16;
#elif defined(__AVX__)
constexpr int kPackWidth = 8;
#else
constexpr int kPackWidth = 4;
#endif

typedef float Pack __attribute__((vector_size(4 * kPackWidth), may_alias));

constexpr int kBlockPacks = 2;
constexpr int kBlockOutputs = 6;

}  // namespace tw
