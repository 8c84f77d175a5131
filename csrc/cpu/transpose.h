// Turns a tile's lanes into the rows of a batch, eight by eight in vector registers.
#pragma once

#include "cpu/writer.h"

namespace tw {

constexpr int kSquare = 8;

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

// Copies the first `bytes` of eight neighbouring lanes to rows that are `pitch` bytes apart. Up to
// a vector's length after each row is overwritten, unless it is part of the next row.
TW_FN void transpose_lanes(const Lanes* words, int lane, int bytes, char* rows, int64_t pitch) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  for (int w = (bytes - 1) / sizeof(Words8) * kSquare; w >= 0; w -= kSquare) {
    Words8 square[kSquare];
    unroll<0, kSquare>([&](int i)
                           TW_INLINE { memcpy(&square[i], &words[w + i][lane], sizeof(Words8)); });
    transpose_square(square);
    unroll<0, kSquare>(
        [&](int i) TW_INLINE { memcpy(rows + i * pitch + 4 * w, &square[i], sizeof(Words8)); });
  }
}

// Writes each lane of `queue`, which has kBits to the element, as a run: through `outbox` if there
// is one.
template <int kBits, class T>
TW_PASS void write_transposed(Runs<T> runs, const Lanes* queue, auto* outbox) {
  constexpr bool kIsPacked = kBits != 8 * sizeof(T);
  alignas(64) char packed[kSquare * max<int>(2 * kRunBytes, sizeof(Fields)) + sizeof(Words8)];
  const int packed_bytes = runs.count * (kBits / 8), bytes = runs.count * sizeof(T);
  const bool adjoin = runs.pitch == runs.count;
  for (int lane = 0; lane < runs.rows; lane += kSquare) {
    T* const out = runs.first + lane * runs.pitch;
    const int rows = min(runs.rows - lane, kSquare);
    const int pieces = adjoin ? 1 : rows, rows_each = adjoin ? rows : 1;
    if (outbox) {
      char* const ready = outbox->reserve(kSquare * bytes, pieces);
      transpose_lanes(queue, lane, packed_bytes, kIsPacked ? packed : ready, packed_bytes);
      if (kIsPacked) unpack_run<kBits>(reinterpret_cast<T*>(ready), packed, rows * runs.count);
      for (int r = 0; r < pieces; ++r)
        outbox->post(out + r * runs.pitch, ready + r * bytes, rows_each * bytes);
    } else if (!kIsPacked && rows == kSquare &&
               (bytes % sizeof(Words8) == 0 ||
                (adjoin && lane + 2 * kSquare <= runs.rows && bytes >= 4))) {
      transpose_lanes(queue, lane, bytes, reinterpret_cast<char*>(out), runs.pitch * sizeof(T));
    } else {
      transpose_lanes(queue, lane, packed_bytes, packed, packed_bytes);
      for (int r = 0; r < pieces; ++r) {
        unpack_run<kBits>(out + r * runs.pitch, packed + r * packed_bytes, rows_each * runs.count);
      }
    }
  }
}

// A single step of a narrow leaf is one dense run, of a shape that the compiler knows.
template <int kBits, int kSize, class T>
TW_PASS void write_single_step(Runs<T> runs, Lanes* queue) {
  loop(0, runs.rows, [=](int r) TW_INLINE {
    unroll<0, kSize>([&](int e) TW_INLINE {
      runs.first[r * kSize + e] = unpack<T, kBits>(Words<kTileRows>{&queue[0][r]}, e);
    });
  });
}

}  // namespace tw
