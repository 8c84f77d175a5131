// The matrix product of the forward and the backward pass, on the register blocks of pack.h.
// Each result adds its terms in order, as in engine/dense.h, so every device gives the same bits.
#pragma once

#include "learn/device.h"

namespace tw {

TW_FN Pack& pack_at(float* values) { return *reinterpret_cast<Pack*>(values); }

// finish(r, c, start(r, c) + the sum over k of left(r, k) * right(k, c)), for each row r and each
// pack of columns from c. `left` gives a number, and `start` and `right` give packs.
template <int kRows, int kColumns, int kDepth, class Start, class Left, class Right, class Finish>
TW_PASS void product(Start start, Left left, Right right, Finish finish) {
  constexpr int kAllPacks = (kColumns + kPackWidth - 1) / kPackWidth;
  constexpr int kPacks = kAllPacks % kBlockPacks ? 1 : kBlockPacks;
  constexpr int kHeight = kBlockOutputs * kBlockPacks / kPacks;
  constexpr int kWhole = kRows / kHeight, kRest = kRows % kHeight;

  auto block = [=](auto height, int row, int column) TW_INLINE {
    constexpr int kSums = decltype(height)::value * kPacks;
    Pack sums[kSums];
    auto each_sum = [&](auto f) TW_INLINE {
      unroll<0, kSums>(
          [&](int i) TW_INLINE { f(sums[i], row + i / kPacks, column + i % kPacks * kPackWidth); });
    };
    each_sum([&](Pack& sum, int r, int c) TW_INLINE { sum = start(r, c); });
    for (int k = 0; k < kDepth; ++k) {
      each_sum([&](Pack& sum, int r, int c)
                   TW_INLINE { sum = multiply_add(broadcast(left(r, k)), right(k, c), sum); });
    }
    each_sum([&](Pack& sum, int r, int c) TW_INLINE { finish(r, c, sum); });
  };
  block_grid(kWhole + (kRest > 0), kAllPacks / kPacks, [=](int band, int panel) TW_INLINE {
    const int row = band * kHeight, column = panel * kPacks * kPackWidth;
    if (band < kWhole) {
      block(std::integral_constant<int, kHeight>{}, row, column);
    } else if constexpr (kRest > 0) {
      block(std::integral_constant<int, kRest>{}, row, column);
    }
  });
}

}  // namespace tw
