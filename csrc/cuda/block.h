// How the GPU runs a tile: on one block, with the tile in shared memory where it fits.
// Every call here is made by the whole block and ends at a barrier.
#pragma once

#include "cuda/team.h"

namespace tw {

constexpr int team_tile_rows() {
  const int teams = kBlockSize / kTeamSize, fitting = (40 << 10) / sizeof(Fields);
  return fitting < 1 ? 1 : fitting < teams ? fitting : teams;
}

constexpr int kTileRows = kLanes ? (kWeightCount ? 32 : 64) : team_tile_rows();
constexpr int kSpanRows = 1;
constexpr int kLaneStride = kTileRows + 1;  // odd, so that `transpose` meets no bank conflicts

constexpr int history_steps(int step_words) { return step_words <= 20 ? 8 : 4; }

template <class F>
TW_FN void block_each(int count, F f) {
  for (int i = threadIdx.x; i < count; i += kBlockSize) f(i);
  __syncthreads();
}

template <class F>
TW_FN void block_grid(int lines, int columns, F f) {
  block_each(lines * columns, [&](int i) { f(i / columns, i % columns); });
}

template <class F>
TW_FN void block_once(F f) {
  block_each(1, [&](int) { f(); });
}

template <class F>
TW_FN void block_teams(int count, F f) {
  const int team = threadIdx.x / kTeamSize;
  if (team < count) f(team);
  __syncthreads();
}

template <int kCount, class F>
TW_FN void each_lane(F f) {
  static_assert(kCount == 1);
  f(0);
}

template <int, int kWords, class All, class One>
TW_FN void flagged_lanes(uint32_t (&words)[kWords][kLaneStride], int flag_word, All, One one) {
  block_teams(kTileRows, [&](int lane) {
    if (words[flag_word][lane]) one(lane);
  });
}

// out[row * stride + column] = source[column][row], with neighbouring threads writing neighbours.
template <class T>
TW_FN void transpose(const uint32_t (*source)[kLaneStride], int columns, T* out, int rows,
                     int64_t stride) {
  block_grid(rows, columns, [&](int row, int column) {
    out[row * stride + column] = from_word<T>(source[column][row]);
  });
}

}  // namespace tw
