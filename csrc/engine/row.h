// The base of every environment's rules. It follows the generated declaration, which gives
// `Fields` (params, state, clock, action, reward, terminated and the observations) and `Tables`.
#pragma once

#include <tuple>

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

#define TW_WORD(field) static_cast<int>(offsetof(::tw::Fields, field) / sizeof(::tw::Word))

constexpr int kRowWords = sizeof(Fields) / sizeof(Word);

template <Type kType, class... Types>
using ByType = std::tuple_element_t<static_cast<int>(kType), std::tuple<Types...>>;

// A leaf's elements in the row, and in a batch.
template <Type kType>
using Stored = ByType<kType, float, int32_t, int32_t, bool, uint8_t, int8_t, int64_t>;
template <Type kType>
using Element = ByType<kType, float, int64_t, bool, bool, uint8_t, int8_t, int64_t>;

// Element `index` of a row that is read as an array of T, given a function that returns its words.
template <class T, class Words>
TW_FN T from_words(Words word, int index) {
  if constexpr (sizeof(T) == 8) {
    return uint64_t{word(2 * index + 1)} << 32 | word(2 * index);
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T, uint32_t>(word(index));
  } else {
    return static_cast<T>(word(index / 4) >> index % 4 * 8 & 0xff);
  }
}

template <class T>
TW_FN T from_word(uint32_t word) {
  if constexpr (std::is_same_v<T, float>) {
    return bit_cast<float>(word);
  } else {
    return static_cast<T>(static_cast<int32_t>(word));
  }
}

enum class Side { kRoot, kNext };

constexpr int leaf_words(Range leaves) {
  int count = 0;
  for (int l = leaves.begin; l < leaves.end; ++l) count += kLeaves[l].size();
  return count;
}

// Where a leaf's element lies in a row that is read as an array of the leaf's type.
template <int kLeaf>
TW_FN int leaf_index(int element) {
  constexpr Leaf leaf = kLeaves[kLeaf];
  if constexpr (leaf.stride == leaf.width) {
    return leaf.first + element;
  } else {
    return leaf.first + element / leaf.width * leaf.stride + element % leaf.width;
  }
}

template <int kLeaf>
TW_FN auto* row_as(Fields& row) {
  return reinterpret_cast<Stored<kLeaves[kLeaf].type>*>(&row);
}

template <int kLeaf>
TW_FN auto* leaf_data(const Sink& sink, int64_t row, int64_t step) {
  constexpr Leaf leaf = kLeaves[kLeaf];
  return static_cast<Element<leaf.type>*>(sink.leaves[kLeaf]) +
         (row * sink.horizon + step) * leaf.size();
}

}  // namespace tw
