// The loop behind every op, for one tile of rows. Both drivers run this same code.
#pragma once

#include "engine/actions.h"
#include "engine/episode.h"
#include "engine/lane_tile.h"
#include "engine/team_tile.h"

namespace tw {

using Tile = std::conditional_t<kLanes, LaneTile<Rules>, TeamTile<Rules>>;

// An `Actor` chooses actions inside the loop. Kernels built without one use this.
struct NoActor {
  TW_FN void choose(Tile&, const Call&) {}
};

template <class Actor>
struct Workspace {
  Tile tile;
  Actor actor;
};

TW_FN void draw_uniform(Tile& tile) {
  tile.rows([](auto span) TW_INLINE {
    span.template edit<true>([](Fields& row, int64_t) TW_INLINE { draw_actions(row); });
  });
}

template <class Actor>
TW_FN void choose_actions(Tile& tile, Actor& actor, const Call& call, int64_t step) {
  if (call.source == ActionSource::kGiven) {
    tile.rows([&](auto span) TW_INLINE {
      span.edit([&](Fields& row, int64_t index)
                    TW_INLINE { read_actions(row, call, index, step); });
    });
  } else if (call.source == ActionSource::kUniform) {
    draw_uniform(tile);
  } else {
    actor.choose(tile, call);
  }
}

template <class Actor>
TW_FN void take_step(Tile& tile, Actor& actor, const Call& call, int64_t step) {
  constexpr Parts parts = kParts;
  choose_actions(tile, actor, call, step);
  if (call.source != ActionSource::kGiven) {
    tile.record<Side::kRoot, parts.choice.begin, parts.choice.end>(call, step);
  }
  tile.record<Side::kRoot, parts.view.begin, parts.view.end>(call, step);

  tile.rows([](auto span) TW_INLINE {
    span.edit([](Fields& row, int64_t) TW_INLINE {
      clear_rewards(row);
      once([&]() TW_INLINE { row.ended = row.selected & row.done; });
    });
  });
  tile.rows_where(TW_WORD(playing), [](auto span) TW_INLINE { advance(span); });
  tile.rows([](auto span) TW_INLINE { observe(span); });
  tile.record<Side::kNext, parts.next.begin, parts.next.end>(call, step);

  if (step >= call.resets) return;
  tile.rows_where(TW_WORD(ended), [&](auto span) TW_INLINE {
    restart(span, call);
    observe(span);
  });
}

template <class Span>
TW_FN void report_failure(Span span, const Call& call) {
  span.edit([&](Fields& row, int64_t index) TW_INLINE {
    once([&]() TW_INLINE {
      if (row.rule_failure) *call.fault = fault_code(index, kMaxGroups + row.rule_failure);
    });
  });
}

template <class Actor>
TW_FN void run_tile(Workspace<Actor>& workspace, const Call& call, int64_t index) {
  constexpr Parts parts = kParts;
  Tile& tile = workspace.tile;
  tile.load(call, index * kTileRows);
  tile.rows([&](auto span) TW_INLINE {
    span.edit([&](Fields& row, int64_t index) TW_INLINE {
      once([&]() TW_INLINE {
        row.selected = !call.mask || call.mask[index];
        if constexpr (Rules::kCanFail) row.rule_failure = 0;
      });
      if constexpr (leaf_words(kParts.action) < kAgents * kActionWidth) {
        zero(row, TW_WORD(action), kAgents * kActionWidth);  // narrower groups leave gaps
      }
    });
    span.edit([](Fields& row, int64_t) TW_INLINE { once([&]() TW_INLINE { derive(row); }); });
  });
  if (call.restart) {
    tile.rows_where(TW_WORD(selected), [&](auto span) TW_INLINE { restart(span, call); });
  }

  const bool reports_view = call.last.leaves[parts.view.begin];
  const bool reports_actions = call.last.leaves[parts.action.begin];
  const bool policy_looks = call.source > ActionSource::kUniform ||  //
                            (call.source == ActionSource::kUniform && kHasActionMasks);
  if (policy_looks || call.root.leaves[parts.view.begin] || (reports_view && call.steps == 0)) {
    tile.rows([](auto span) TW_INLINE { observe(span); });
  }

  for (int64_t step = 0; step < call.steps; ++step) take_step(tile, workspace.actor, call, step);

  if (reports_view) tile.report<parts.view.begin, parts.view.end>(call.last);
  if (reports_actions) {
    draw_uniform(tile);
    tile.report<parts.action.begin, parts.action.end>(call.last);
  }
  if (call.restart || call.steps > 0) tile.store(call);
  if constexpr (Rules::kCanFail) {
    tile.rows([&](auto span) TW_INLINE { report_failure(span, call); });
  }
}

constexpr int64_t tile_count(int64_t rows) { return (rows + kTileRows - 1) / kTileRows; }

constexpr Kernel describe_kernel(bool cuda, decltype(Kernel::workspace_bytes) workspace_bytes,
                                 decltype(Kernel::launch) launch) {
  return {cuda,         kStateWords.end, kStateWords.size(), kTableWords,
          kParts,       kLeaves,         kFaultMessages,     Rules::kFailureMessages,
          kWeightCount, kWeightSizes,    workspace_bytes,    launch};
}

}  // namespace tw
