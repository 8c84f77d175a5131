// Code that runs in the rollout loop beside the rules. Each hook gets a span of rows, and may call
// `span.with_fields([&](Fields& row, int64_t index) TW_INLINE {...})`, with phases inside.
#pragma once

#include "engine/row.h"

namespace tw {

struct NoExtension {
  // For all rows, once they are loaded.
  static TW_FN void begin(auto, const Call&) {}

  // For all rows, between observing a step and recording it. It may end an episode, by setting
  // `ended` and clearing `playing`.
  static TW_FN void after_step(auto, const Call&) {}

  // For the rows that have just restarted, once they are observed.
  static TW_FN void after_restart(auto, const Call&) {}
};

}  // namespace tw
