// Calls rules that were compiled elsewhere and are linked in, as Python rules are.
#pragma once

#include "engine/row.h"

#ifdef __CUDACC__
#define TW_LINKED extern "C" __device__
#define TW_ALL_LANES(phase) phase
#else
#define TW_LINKED extern "C"
#define TW_ALL_LANES(phase) phase##_lanes
#endif

#define TW_DECLARE_PHASE(phase)                  \
  TW_LINKED void phase(void*, const void*, int); \
  TW_LINKED void TW_ALL_LANES(phase)(void*, const void*, int)

extern "C" const char* const tw_failure_messages[];

namespace tw {

// `number` is the agent in a whole row, and the distance between words in a tile of lanes.
using Phase = void (*)(void* words, const void* tables, int number);

// The lanes that a phase's second form takes in one vectorised call, whose words are as far apart.
constexpr int kLinkedLanes = 32;

struct LinkedRow : Row {
  static constexpr bool kCanFail = true;
  static constexpr const char* const* kFailureMessages = tw_failure_messages;
};

template <Phase kPhase>
TW_FN void row_phase(Row& row) {
  once([&] { kPhase(words(row), row.tables, 0); });
}

template <Phase kPhase>
TW_FN void agent_phase(Row& row) {
  each(kAgents, [&](int agent) { kPhase(words(row), row.tables, agent); });
}

template <Phase kOneLane, Phase kAllLanes>
TW_FN void lane_phase(Word* lane, int count, const void* tables) {
  static_assert(kSpanRows == 1 || (kSpanRows == kLinkedLanes && kLaneStride == kLinkedLanes));
  count == 1 ? kOneLane(lane, tables, kLaneStride) : kAllLanes(lane, tables, kLaneStride);
}

}  // namespace tw
