// How the GPU runs a tile: on one block, with the tile in shared memory where it fits.
// Every call here is made by the whole block.
#pragma once

#include "cuda/team.h"

namespace tw {

constexpr int tile_rows() {
  const int teams = kTeamSize == 1 ? kWarpSize : kBlockSize / kTeamSize;
  const int fitting = (40 << 10) / sizeof(Fields);
  return kLanes || teams < fitting ? teams : fitting < 1 ? 1 : fitting;
}

constexpr int kTileRows = tile_rows();
constexpr int kFeaturePadding = 8;  // spreads an actor's features over the memory banks

// See engine/history.h. Runs of 512 bytes reach the memory's full rate.
constexpr int kRunBytes = 512, kLongestWait = 128, kLeastPackedBits = 1;

// A longer history leaves room for fewer warps. Sixteen steps were best for rows with one thread.
constexpr int history_bytes() {
  const int for_threads = kWarpSize * 16 *
                          (kStepBytes < 48   ? 48
                           : kStepBytes < 72 ? kStepBytes
                                             : 72);
  const int for_actor = 14 << 10, for_teams = 64 << 10;  // an actor is not held up by its writes
  const int wanted = kWeightCount ? for_actor : kTeamSize == 1 ? for_threads : for_teams;
  const int64_t rows = kRowsInRegisters ? 0 : kTileRows * int64_t{sizeof(Fields)};
  const int64_t spare = rows < TW_SHARED_BYTES ? (TW_SHARED_BYTES - rows) / 3 : wanted;
  return (wanted < spare ? wanted : spare) / kTileRows;
}

// A call's only step goes through the history too, so that neighbouring threads write it together.
constexpr bool kOnlyStepWaits = true;
constexpr int kHistoryBytes = history_bytes();

TW_FN void block_barrier() { kBlockSize == kWarpSize ? __syncwarp(UINT32_MAX) : __syncthreads(); }

template <class F>
TW_FN void block_each(int count, F f) {
  for (int i = threadIdx.x; i < count; i += kBlockSize) f(i);
  block_barrier();
}

template <class F>
TW_FN void block_grid(int lines, int columns, F f) {
  block_each(lines * columns, [&](int i) { f(i / columns, i % columns); });
}

// Teams do not wait for each other.
template <class F>
TW_FN void block_teams(int count, F f) {
  const int team = threadIdx.x / kTeamSize;
  if (team < count) f(team), team_barrier();
}

}  // namespace tw
