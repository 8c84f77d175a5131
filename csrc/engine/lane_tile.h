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
        uint32_t before[kRowWords];
        unroll<0, kRowWords>([&](int w)
                                 TW_INLINE { words(row)[w] = before[w] = tile.words_[w][r]; });
        f(row, first_row + min(r, last));
        unroll<0, kRowWords>([&](int w) TW_INLINE {
          if (may_differ(words(row)[w], before[w])) tile.words_[w][r] = words(row)[w];
        });
      });
    }

    template <Rule kRule>
    TW_FN void apply() const {
      if constexpr (LaneRules<R>) {
        R::template apply_to_lanes<kRule>(&tile.words_[0][first], kCount, tile.tables_);
      } else {
        edit([](R& row, int64_t) TW_INLINE { apply_rule<kRule>(row); });
      }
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
        constexpr int kLeaf = l, kSize = kLeaves[kLeaf].size();
        Lanes* entry = history<kSide, kLeaf>() + slot * kSize;
        for (int e = 0; e < kSize; ++e) entry[e][r] = words_[leaf_word<kLeaf>(e)][r];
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
      constexpr int kLeaf = l;
      write<kLeaf>(words_ + leaf_word<kLeaf>(0), 1, sink, 0);
    });
  }

 private:
  using Lanes = uint32_t[kLaneStride];

  static constexpr int kStored = kStateWords.end;
  static constexpr int kRootWords = leaf_words(kParts.root);
  static constexpr int kStepWords = kRootWords + leaf_words(kParts.next);
  static constexpr int kHistorySteps = history_steps(kStepWords);

  template <Side kSide, int kLeaf>
  TW_FN Lanes* history() {
    constexpr int kBefore = kSide == Side::kRoot
                                ? leaf_words({kParts.root.begin, kLeaf})
                                : leaf_words({kParts.next.begin, kLeaf}) + kRootWords;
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
    constexpr int kSize = kLeaves[kLeaf].size();
    auto* out = leaf_data<kLeaf>(sink, first_, time);
    if (kSize > 4 || sink.horizon > 1) {
      return transpose(source, steps * kSize, out, size_, sink.horizon * kSize);
    }
    // A single step of a narrow leaf is one dense run, of a shape that the compiler knows.
    block_each(size_, [=](int r) TW_INLINE {
      using T = Element<kLeaves[kLeaf].type>;
      for (int e = 0; e < kSize; ++e) out[r * kSize + e] = from_word<T>(source[e][r]);
    });
  }

  alignas(64) Lanes words_[kRowWords];
  Lanes history_[kStepWords * kHistorySteps];
  // A loop that writes bytes gets four vectors of words at a time, whose latencies then overlap.
  uint8_t widener_[kTileRows];
  const Tables* tables_;
  int64_t first_;
  int size_;
};

}  // namespace tw
