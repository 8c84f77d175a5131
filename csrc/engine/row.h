// The base of every environment's rules. It follows the generated declaration, which gives
// `Fields` (params, state, clock, action, reward, terminated and the observations) and `Tables`.
#pragma once

#include "engine/declaration.h"

namespace tw {

struct Row : Fields {
  // Rules that fill every observation entry on every call set this, and save the zeroing.
  static constexpr bool kFillsObservations = false;

  // Rules that can fail set `rule_failure` to an index above 0 into these, and the call raises.
  static constexpr bool kCanFail = false;
  static constexpr const char* const* kFailureMessages = nullptr;

  const Tables* tables;

  // This step's random stream with the given number: the same call gives the same draws.
  TW_FN Random random(uint32_t stream = 0) const {
    return Random({episode_key[0], episode_key[1]}, clock, Drawer::kRules, stream);
  }
};

TW_FN Word* words(Fields& row) { return reinterpret_cast<Word*>(&row); }

TW_FN Random engine_random(const Fields& row, Drawer drawer, uint32_t stream) {
  return Random({row.episode_key[0], row.episode_key[1]}, row.clock, drawer, stream);
}

enum class Rule { kReset, kStep, kObserve };

template <Rule kRule, class Rules>
TW_FN void apply_rule(Rules& row) {
  if constexpr (kRule == Rule::kReset) row.reset();
  if constexpr (kRule == Rule::kStep) row.step();
  if constexpr (kRule == Rule::kObserve) row.observe();
}

#define TW_WORD(field) static_cast<int>(offsetof(::tw::Fields, field) / sizeof(::tw::Word))

constexpr int kRowWords = sizeof(Fields) / sizeof(Word);

template <Type kType>
using Element = std::conditional_t<kType == Type::kFloat, float,
                                   std::conditional_t<kType == Type::kInt64, int64_t, uint8_t>>;

template <class T>
TW_FN T from_word(uint32_t word) {
  if constexpr (std::is_same_v<T, float>) {
    return bit_cast<float>(word);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return static_cast<int32_t>(word);
  } else {
    return word != 0;
  }
}

enum class Side { kRoot, kNext };

constexpr int leaf_words(Range leaves) {
  int count = 0;
  for (int l = leaves.begin; l < leaves.end; ++l) count += kLeaves[l].size();
  return count;
}

// Where a leaf's element lies in the row.
template <int kLeaf>
TW_FN int leaf_word(int element) {
  constexpr Leaf leaf = kLeaves[kLeaf];
  if constexpr (leaf.stride == leaf.width) {
    return leaf.word + element;
  } else {
    return leaf.word + element / leaf.width * leaf.stride + element % leaf.width;
  }
}

template <int kLeaf>
TW_FN auto* leaf_data(const Sink& sink, int64_t row, int64_t step) {
  constexpr Leaf leaf = kLeaves[kLeaf];
  return static_cast<Element<leaf.type>*>(sink.leaves[kLeaf]) +
         (row * sink.horizon + step) * leaf.size();
}

}  // namespace tw
