// Turns a tile's lanes into the rows of a batch, eight by eight in vector registers.
#pragma once

#include "cpu/block.h"

namespace tw {

typedef int32_t Words8 __attribute__((vector_size(32)));

#ifdef __clang__
#define TW_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TW_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Words8{__VA_ARGS__})
#endif

TW_FN void transpose_square(Words8 (&v)[8]) {
  Words8 pairs[8], quads[8];
  unroll<0, 4>([&](int i) TW_INLINE {
    pairs[2 * i] = TW_SHUFFLE(v[2 * i], v[2 * i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[2 * i + 1] = TW_SHUFFLE(v[2 * i], v[2 * i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  });
  unroll<0, 4>([&](int i) TW_INLINE {
    const int from = i / 2 * 4 + i % 2;
    quads[2 * i] = TW_SHUFFLE(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[2 * i + 1] = TW_SHUFFLE(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  });
  unroll<0, 4>([&](int i) TW_INLINE {
    v[i] = TW_SHUFFLE(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    v[i + 4] = TW_SHUFFLE(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  });
}

// The columns that one 32-bit lane of a square holds: four flags share it.
template <class T>
constexpr int kPacking = sizeof(T) == 1 ? 4 : 1;

template <class T>
TW_FN Words8 load_packed(const uint32_t (*source)[kLaneStride], int lane) {
  Words8 packed = {};
  unroll<0, kPacking<T>>([&](int i) TW_INLINE {
    Words8 words;
    memcpy(&words, &source[i][lane], sizeof words);
    packed |= words << 8 * i;
  });
  return packed;
}

template <class T>
TW_FN void store_packed(Words8 packed, T* out) {
  if constexpr (sizeof(T) == 8) {
    const Words8 sign = packed >> 31;
    const Words8 low = TW_SHUFFLE(packed, sign, 0, 8, 1, 9, 2, 10, 3, 11);
    const Words8 high = TW_SHUFFLE(packed, sign, 4, 12, 5, 13, 6, 14, 7, 15);
    memcpy(out, &low, sizeof low);
    memcpy(out + 4, &high, sizeof high);
  } else {
    memcpy(out, &packed, sizeof packed);
  }
}

// out[row * stride + column] = source[column][row]
template <class T>
TW_PASS void transpose(const uint32_t (*source)[kLaneStride], int columns, T* out, int rows,
                       int64_t stride) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  constexpr int kWidth = 8 * kPacking<T>;
  int row = 0;
  for (; columns >= kWidth && row + 8 <= rows; row += 8) {
    for (int next = 0; next < columns; next += kWidth) {
      const int column = min(next, columns - kWidth);  // the last square overlaps its neighbour
      Words8 square[8];
      unroll<0, 8>([&](int i) TW_INLINE {
        square[i] = load_packed<T>(source + column + i * kPacking<T>, row);
      });
      transpose_square(square);
      unroll<0, 8>([&](int i)
                       TW_INLINE { store_packed(square[i], out + (row + i) * stride + column); });
    }
  }
  for (int column = 0; column < columns; ++column) {
    loop(row, rows,
         [=](int r) TW_INLINE { out[r * stride + column] = from_word<T>(source[column][r]); });
  }
}

}  // namespace tw
