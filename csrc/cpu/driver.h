// The CPU driver: deals tiles out to the host's thread pool.
#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "cpu/transpose.h"
#include "engine/rollout.h"

namespace tw {

// Looking first lets a bad action fail the whole call, with no row changed.
template <int kGroup>
bool reports_bad_action(const Call& call) {
  constexpr Leaf leaf = kLeaves[kGroup];
  auto any_bad = [](const GivenAction<kGroup>* actions, int64_t count) {
    int bad = 0;
    for (int64_t i = 0; i < count; ++i) bad |= is_bad<kGroup>(actions + i * kLeaves[kGroup].width);
    return bad;
  };
  const int64_t per_row = call.steps * leaf.agents;
  const bool dense = call.steps == call.action_horizon;
  if (dense && !any_bad(given_actions<kGroup>(call, 0, 0), call.rows * per_row)) return false;
  for (int64_t row = 0; row < call.rows; ++row) {
    if (call.mask && !call.mask[row]) continue;
    if (any_bad(given_actions<kGroup>(call, row, 0), per_row)) {
      *call.fault = fault_code(row, kGroup);
      return true;
    }
  }
  return false;
}

template <class Actor>
const char* launch(const Call& call, Threads threads) {
  bool refused = false;
  if (call.source == Source::kGiven && call.steps > 0) {
    unroll<0, kGroupCount>([&](auto g) { refused = refused || reports_bad_action<g>(call); });
  }
  if (refused) return nullptr;

  // Threads take tiles as they come free, a few microseconds' worth at a time.
  constexpr int64_t kWordsPerShare = 16 << 10;
  const int64_t tiles = tile_count(call.rows);
  const int64_t tile_work =
      int64_t{kTileRows} * (kRowWords + (kWeightCount ? 256 * kAgents : 0)) * (call.steps + 1);
  const int64_t share =
      max<int64_t>(max(kWordsPerShare / tile_work, tiles / (threads.count * 16)), 1);
  std::atomic<int64_t> taken = 0;
  auto work = [&](int64_t, int64_t) {
    const std::unique_ptr<Workspace<Actor>> workspace(new (std::nothrow) Workspace<Actor>);
    if (!workspace) return;
    for (int64_t first; (first = taken.fetch_add(share)) < tiles;) {
      for (int64_t i = first; i < min(first + share, tiles); ++i) run_tile(*workspace, call, i);
    }
  };

  if (kRowsCanSpread && tiles < threads.count) {
    spare_threads = &threads;
    work(0, 1);
    spare_threads = nullptr;
  } else {
    parallel_for(threads, min<int64_t>(threads.count, (tiles + share - 1) / share), 1, work);
  }
  return taken < tiles ? "out of memory for the kernel's workspace" : nullptr;
}

template <class Actor>
constexpr Kernel kKernel =
    describe_kernel(false, [](int64_t) { return int64_t{0}; }, launch<Actor>);

}  // namespace tw
