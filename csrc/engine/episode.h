// The life of a row: starting, stepping and observing, with the engine's books around the rules.
// A `span` is one row, or on the CPU a vector of rows that all do the same.
#pragma once

#include "engine/lane_tile.h"

namespace tw {

TW_FN void zero(Fields& row, int first_word, int count) {
  each(count, [&](int w) TW_INLINE { words(row)[first_word + w] = 0; });
}

template <Rule kRule, class Span>
TW_FN void apply(Span span) {
  if constexpr (kLanes && LaneRules<Rules>) {
    span.template apply_linked<kRule>();
  } else {
    span.run_rule([](auto& row) TW_INLINE {
      constexpr Range scratch = kScratchWords;
      if constexpr (scratch.size() > 0) zero(row, scratch.begin, scratch.size());
      if constexpr (kRule == Rule::kReset) row.reset();
      if constexpr (kRule == Rule::kStep) row.step();
      if constexpr (kRule == Rule::kObserve) row.observe();
    });
  }
}

// Sets the words that follow from the stored ones.
TW_FN void derive(Fields& row) {
  const Bits64 key = threefry({row.key[0], row.key[1]}, {row.episode, 0});
  row.episode_key[0] = key.low;
  row.episode_key[1] = key.high;
  row.done = row.terminated | row.truncated;
  row.is_init = row.clock == 0;
  row.playing = row.selected & !row.done;
}

template <class Span>
TW_FN void observe(Span span) {
  constexpr Range cleared = Rules::kFillsObservations ? kInfoWords : kObservationWords;
  if constexpr (cleared.size() > 0) {
    span.edit([=](Fields& row, int64_t) TW_INLINE { zero(row, cleared.begin, cleared.size()); });
  }
  apply<Rule::kObserve>(span);
}

template <class Span>
TW_FN void restart(Span span, const Call& call) {
  constexpr int kFirst = kStateWords.begin, kCount = kStateWords.size();
  span.edit([](Fields& row, int64_t) TW_INLINE {
    once([&]() TW_INLINE {
      ++row.episode;
      row.clock = row.terminated = row.truncated = 0;
      derive(row);
    });
    zero(row, TW_WORD(episode_reward), kAgents);
    zero(row, kFirst, kCount);
  });
  if (call.pool_size == 0) return apply<Rule::kReset>(span);
  span.edit([&](Fields& row, int64_t) TW_INLINE {
    const int64_t start = engine_random(row, Drawer::kPool, 0).integer(call.pool_size);
    each(kCount, [&](int w) TW_INLINE { words(row)[kFirst + w] = call.pool[start * kCount + w]; });
  });
}

TW_FN void clear_rewards(Fields& row) { zero(row, TW_WORD(reward), kAgents); }

template <class Span>
TW_FN void advance(Span span) {
  span.edit([](Fields& row, int64_t) TW_INLINE { once([&]() TW_INLINE { ++row.clock; }); });
  apply<Rule::kStep>(span);
  span.edit([](Fields& row, int64_t) TW_INLINE {
    each(kAgents, [&](int agent) TW_INLINE {
      Word& total = words(row)[TW_WORD(episode_reward) + agent];
      const float reward = bit_cast<float, uint32_t>(words(row)[TW_WORD(reward) + agent]);
      total = bit_cast<uint32_t>(bit_cast<float, uint32_t>(total) + reward);
    });
    once([&]() TW_INLINE {
      row.terminated = row.terminated != 0;
      row.truncated = row.clock >= row.episode_length;
      row.done = row.ended = row.terminated | row.truncated;
      row.is_init = false;
      row.playing = !row.done;
    });
  });
}

}  // namespace tw
