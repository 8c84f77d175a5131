// A tile that keeps word w of all its rows side by side, for small single-agent rows. Each row is
// a vector lane on the CPU and a thread on the GPU. Outputs collect for several steps and are then
// transposed, so that the row-major batch is written in long runs.
#pragma once

#include "engine/row.h"

namespace tw {

// Rules compiled elsewhere work on a tile's words directly, `count` neighbouring lanes at a time.
template <class R>
concept LaneRules = requires(Word* lane, const Tables* tables) {
  R::template apply_to_lanes<Rule::kStep>(lane, 1, tables);
};

// The words of history that leaves take in a step.
constexpr int cells(Range leaves) {
  int count = 0;
  for (int l = leaves.begin; l < leaves.end; ++l) {
    count += kLeaves[l].size() * (kLeaves[l].type == Type::kInt64 ? 2 : 1);
  }
  return count;
}

// A row is copied element by element, in each one's own size, or the compiler would not take it
// apart into registers. Calls f(element, its value among `from`) for those that touch word kWord.
template <int kWord, class F>
TW_FN void each_element(Fields& row, const uint32_t* from, F f) {
  constexpr int kBytes = kElementBytes[kWord];
  using T =
      std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;
  typedef T __attribute__((may_alias)) Alias;
  unroll<kWord * 4 / kBytes, (kWord * 4 + 3) / kBytes + 1>([&](int i) TW_INLINE {
    f(reinterpret_cast<Alias*>(&row)[i],
      from_words<T>([&](int w) TW_INLINE { return from[w]; }, i));
  });
}

template <int kWord>
TW_FN void set_word(Fields& row, const uint32_t* from) {
  each_element<kWord>(row, from, [](auto& element, auto value) TW_INLINE {
    memcpy(&element, &value, sizeof value);  // `auto` has dropped may_alias
  });
}

template <int kWord>
TW_FN bool may_have_changed(Fields& row, const uint32_t* before) {
  bool changed = false;
  each_element<kWord>(row, before,
                      [&](auto now, auto old) TW_INLINE { changed |= may_differ(now, old); });
  return changed;
}

template <int kWord>
TW_FN uint32_t get_word(Fields& row) {
  if constexpr (kElementBytes[kWord] == 1) {
    const uint8_t* bytes = reinterpret_cast<uint8_t*>(&row) + 4 * kWord;
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | uint32_t{bytes[3]} << 24;
  } else if constexpr (kElementBytes[kWord] == 8) {
    typedef uint64_t __attribute__((may_alias)) Pair;
    return reinterpret_cast<Pair*>(&row)[kWord / 2] >> kWord % 2 * 32;
  } else {
    return words(row)[kWord];
  }
}

template <class R>
class LaneTile {
 public:
  template <int kCount>
  struct Span {
    LaneTile& tile;
    int first;

    // Copies each row out and back. The compiler keeps only the words that f reads and changes.
    // `kWide` suits an f that is one long chain of operations on few values.
    template <bool kWide = false, class F>
    TW_FN void edit(F f) const {
      const int begin = kCount == kTileRows ? 0 : first, last = tile.size_ - 1;
      const int64_t first_row = tile.first_;
      const Tables* tables = tile.tables_;
      each_lane<kCount>([&](int lane) TW_INLINE {
        const int r = begin + lane;
        if constexpr (kWide && kCount > 1) tile.widener_[r] = r;
        R row;
        row.tables = tables;
        uint32_t before[kWords];
        unroll<0, kWords>([&](auto w) TW_INLINE { before[w] = tile.words_[w][r]; });
        unroll<0, kWords>([&](auto w) TW_INLINE { set_word<w>(row, before); });
        f(row, first_row + min(r, last));
        unroll<0, kWords>([&](auto w) TW_INLINE {
          if (may_have_changed<w>(row, before)) tile.words_[w][r] = get_word<w>(row);
        });
      });
    }

    template <class F>
    TW_FN void run_rule(F f) const {
      edit([&](R& row, int64_t) TW_INLINE { f(row); });
    }

    template <Rule kRule>
    TW_FN void apply_linked() const {
      R::template apply_to_lanes<kRule>(&tile.words_[0][first], kCount, tile.tables_);
    }
  };

  TW_FN int size() const { return size_; }
  TW_FN Span<1> span(int r) { return {*this, r}; }
  TW_FN uint32_t& word(int r, int w) { return words_[w][r]; }

  template <class F>
  TW_PASS void rows(F f) {
    block_teams(kTileRows / kSpanRows,
                [&](int s) TW_INLINE { f(Span<kSpanRows>{*this, s * kSpanRows}); });
  }

  template <class F>
  TW_PASS void rows_where(int flag_word, F f) {
    constexpr int kMaxStandIns = LaneRules<R> ? 0 : 8;  // those rules report failures by lane
    flagged_lanes<kMaxStandIns>(
        words_, flag_word, [&] { rows(f); }, [&](int r) TW_INLINE { f(span(r)); });
  }

  // Spare lanes repeat the last row, so that the rules only ever see valid states.
  TW_PASS void load(const Call& call, int64_t first) {
    const int size = static_cast<int>(min<int64_t>(call.rows - first, int{kTileRows}));
    block_once([&] {
      first_ = first;
      size_ = size;
      tables_ = static_cast<const Tables*>(call.tables);
    });
    const uint32_t* stored = call.store + first;
    const int64_t pitch = call.rows;
    if (size == kTileRows) {
      block_grid(kStored, kTileRows,
                 [=, this](int w, int r) TW_INLINE { words_[w][r] = stored[w * pitch + r]; });
    } else {
      block_grid(kStored, kTileRows, [=, this](int w, int r) TW_INLINE {
        words_[w][r] = stored[w * pitch + min(r, size - 1)];
      });
    }
  }

  TW_PASS void store(const Call& call) {
    constexpr int kFirst = TW_WORD(episode);  // the words before it never change
    const int64_t pitch = call.rows;
    uint32_t* stored = call.store + kFirst * pitch + first_;
    block_grid(kStored - kFirst, size_, [=, this](int w, int r) TW_INLINE {
      stored[w * pitch + r] = words_[kFirst + w][r];
    });
  }

  template <Side kSide, int kBegin, int kEnd>
  TW_PASS void record(const Call& call, int64_t step) {
    const Sink& sink = kSide == Side::kRoot ? call.root : call.next;
    if (!sink.leaves[kBegin]) return;
    const int slot = static_cast<int>(step % kHistorySteps);
    block_each(kTileRows, [&](int r) TW_INLINE {
      unroll<kBegin, kEnd>([&](auto l) TW_INLINE {
        constexpr int kLeaf = l, kSize = cells({kLeaf, kLeaf + 1});
        Lanes* entry = history<kSide, kLeaf>() + slot * kSize;
        short_loop<kSize>([&](int e) TW_INLINE { entry[e][r] = cell<kLeaf>(e, r); });
      });
    });
    prefetch_share<kBegin, kEnd>(
        sink, call.first_step + step - slot, slot,
        static_cast<int>(min<int64_t>(call.steps - step + slot, int{kHistorySteps})));
    if (slot + 1 < kHistorySteps && step + 1 < call.steps) return;
    unroll<kBegin, kEnd>([&](auto l) TW_INLINE {
      constexpr int kLeaf = l;
      write<kLeaf>(history<kSide, kLeaf>(), slot + 1, sink, call.first_step + step - slot);
    });
  }

  template <int kBegin, int kEnd>
  TW_PASS void report(const Sink& sink) {
    unroll<kBegin, kEnd>([&](auto l) TW_INLINE {
      constexpr int kLeaf = l, kSize = cells({kLeaf, kLeaf + 1});
      block_grid(kSize, kTileRows,
                 [&](int e, int r) TW_INLINE { history_[e][r] = cell<kLeaf>(e, r); });
      write<kLeaf>(history_, 1, sink, 0);
    });
  }

 private:
  using Lanes = uint32_t[kLaneStride];

  static constexpr int kStored = kStateWords.end;
  static constexpr int kWords = kScratchWords.begin;
  static constexpr int kRootWords = cells(kParts.root);
  static constexpr int kStepWords = kRootWords + cells(kParts.next);
  static constexpr int kHistorySteps = history_steps(kStepWords);

  template <int kLeaf>
  TW_FN uint32_t cell(int index, int r) const {
    constexpr Type kType = kLeaves[kLeaf].type;
    auto word = [&](int w) TW_INLINE { return words_[w][r]; };
    if constexpr (kType == Type::kInt64) {
      return word(2 * leaf_index<kLeaf>(index / 2) + index % 2);
    } else if constexpr (kType == Type::kFlag) {
      return word(leaf_index<kLeaf>(index)) != 0;
    } else {
      return from_words<std::conditional_t<sizeof(Stored<kType>) == 1, uint8_t, uint32_t>>(
          word, leaf_index<kLeaf>(index));
    }
  }

  template <Side kSide, int kLeaf>
  TW_FN Lanes* history() {
    constexpr int kBefore = kSide == Side::kRoot ? cells({kParts.root.begin, kLeaf})
                                                 : cells({kParts.next.begin, kLeaf}) + kRootWords;
    return history_ + kBefore * kHistorySteps;
  }

  // Asks for this slot's share of the memory that the history will go to, so that fetching it
  // overlaps with stepping.
  template <int kBegin, int kEnd>
  TW_FN void prefetch_share(const Sink& sink, int64_t time, int slot, int slots) {
    if (slots == 1) return;
    for (int r = slot * size_ / slots; r < (slot + 1) * size_ / slots; ++r) {
      unroll<kBegin, kEnd>([&](auto l) TW_INLINE {
        constexpr int kLeaf = l, kSize = kLeaves[kLeaf].size();
        prefetch(leaf_data<kLeaf>(sink, first_ + r, time), slots * kSize);
      });
    }
  }

  template <int kLeaf>
  TW_FN void write(const Lanes* source, int steps, const Sink& sink, int64_t time) {
    constexpr int kSize = cells({kLeaf, kLeaf + 1});
    constexpr Type kType = kLeaves[kLeaf].type;
    using T =
        std::conditional_t<kType == Type::kInt64, uint32_t,
                           std::conditional_t<batch_bytes(kType) == 1, uint8_t, Element<kType>>>;
    T* out = reinterpret_cast<T*>(leaf_data<kLeaf>(sink, first_, time));
    if (kSize > 4 || sink.horizon > 1) {
      return transpose(source, steps * kSize, out, size_, sink.horizon * kSize);
    }
    // A single step of a narrow leaf is one dense run, of a shape that the compiler knows.
    block_each(size_, [=](int r) TW_INLINE {
      for (int e = 0; e < kSize; ++e) out[r * kSize + e] = from_word<T>(source[e][r]);
    });
  }

  alignas(64) Lanes words_[kWords];
  Lanes history_[kStepWords * kHistorySteps];
  // A loop that writes bytes gets four vectors of words at a time, whose latencies then overlap.
  uint8_t widener_[kTileRows];
  const Tables* tables_;
  int64_t first_;
  int size_;
};

}  // namespace tw
