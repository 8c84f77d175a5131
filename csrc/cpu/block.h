// How the CPU runs a tile: on one thread, with the tile in its cache.
#pragma once

#include "cpu/team.h"

namespace tw {

// An actor wants many agents at a time. Without one, a large row is best taken through all its
// steps alone, which writes the batch sequentially.
constexpr int kTeamTileRows = kWeightCount ? clamp<int>((128 << 10) / sizeof(Fields), 1, 32) : 1;
constexpr int kTileRows = kLanes ? 32 : kTeamTileRows;
constexpr int kSpanRows = kTileRows;
constexpr int kLaneStride = kTileRows;

constexpr int history_steps(int step_words) { return max(2048 / step_words / 8 * 8, 8); }

template <class F>
TW_FN void block_each(int count, F f) {
  loop(0, count, f);
}

template <class F>
TW_FN void block_grid(int lines, int columns, F f) {
  for (int line = 0; line < lines; ++line) {
    loop(0, columns, [&](int column) TW_INLINE { f(line, column); });
  }
}

template <class F>
TW_FN void block_once(F f) {
  f();
}

template <class F>
TW_FN void block_teams(int count, F f) {
  for (int team = 0; team < count; ++team) f(team);
}

template <int kCount, class F>
TW_FN void each_lane(F f) {
  // Clang would carry values over from the previous pass, and then not vectorise this one.
  if constexpr (kCount > 1) asm volatile("" ::: "memory");
  loop(0, kCount, f);
}

// Changes the lanes that have the flag, by one(lane) for each or, if few lack it, by all(). Those
// few hold a copy of a flagged lane meanwhile, so that the rules only see rows that they may.
template <int kMaxStandIns, int kWords, class All, class One>
TW_FN void flagged_lanes(uint32_t (&words)[kWords][kLaneStride], int flag_word, All all, One one) {
  uint32_t set = 0;
  for (int lane = 0; lane < kTileRows; ++lane) set |= words[flag_word][lane] << lane;
  if (__builtin_popcount(~set) > kMaxStandIns) {
    for (; set; set &= set - 1) one(__builtin_ctz(set));
    return;
  }
  uint32_t saved[kMaxStandIns + 1][kWords];
  auto each_unset_word = [&](auto f) TW_INLINE {
    for (uint32_t rest = ~set, i = 0; rest; rest &= rest - 1, ++i) {
      for (int w = 0; w < kWords; ++w) f(words[w], __builtin_ctz(rest), saved[i][w]);
    }
  };
  each_unset_word([model = __builtin_ctz(set)](uint32_t* lanes, int lane, uint32_t& own) {
    own = lanes[lane];
    lanes[lane] = lanes[model];
  });
  all();
  each_unset_word([](uint32_t* lanes, int lane, uint32_t own) { lanes[lane] = own; });
}

}  // namespace tw
