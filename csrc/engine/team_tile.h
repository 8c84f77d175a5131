// A tile that keeps each row whole, for rows with several agents or a large state. The agents of
// a row share its work: as vector lanes and threads on the CPU, as a team of threads on the GPU.
#pragma once

#include "engine/row.h"

namespace tw {

template <class R>
class TeamTile {
 public:
  struct Span {
    R& row;
    int64_t index;

    template <bool = false, class F>
    TW_FN void edit(F f) const {
      f(row, index);
    }

    template <class F>
    TW_PASS void run_rule(F f) const {
      f(row);
    }
  };

  TW_FN int size() const { return size_; }
  TW_FN Span span(int r) { return {rows_[r], first_ + r}; }
  TW_FN Word& word(int r, int w) { return words(rows_[r])[w]; }

  template <class F>
  TW_FN void rows(F f) {
    block_teams(size_, [&](int r) TW_INLINE { f(span(r)); });
  }

  template <class F>
  TW_FN void rows_where(int flag_word, F f) {
    rows([&](Span span) TW_INLINE {
      if (words(span.row)[flag_word]) f(span);
    });
  }

  TW_FN void load(const Call& call, int64_t first) {
    block_once([&] {
      first_ = first;
      size_ = static_cast<int>(min<int64_t>(call.rows - first, int{kTileRows}));
    });
    rows([&](Span span) TW_INLINE {
      once([&] { span.row.tables = static_cast<const Tables*>(call.tables); });
      const uint32_t* stored = call.store + span.index * kStored;
      each(kStored, [&](int w) TW_INLINE { words(span.row)[w] = stored[w]; });
    });
  }

  TW_FN void store(const Call& call) {
    rows([&](Span span) TW_INLINE {
      uint32_t* stored = call.store + span.index * kStored;
      each(kStored, [&](int w) TW_INLINE { stored[w] = words(span.row)[w]; });
    });
  }

  template <Side kSide, int kBegin, int kEnd>
  TW_FN void record(const Call& call, int64_t step) {
    const Sink& sink = kSide == Side::kRoot ? call.root : call.next;
    if (sink.leaves[kBegin]) report<kBegin, kEnd>(sink, call.first_step + step);
  }

  template <int kBegin, int kEnd>
  TW_PASS void report(const Sink& sink, int64_t time = 0) {
    rows([&](Span span) TW_INLINE {
      unroll<kBegin, kEnd>([&](auto l) TW_INLINE {
        constexpr int kLeaf = l, kSize = kLeaves[kLeaf].size();
        auto* out = leaf_data<kLeaf>(sink, span.index, time);
        const auto* row = row_as<kLeaf>(span.row);
        each(kSize, [=](int e) TW_INLINE { out[e] = row[leaf_index<kLeaf>(e)]; });
      });
    });
  }

 private:
  static constexpr int kStored = kStateWords.end;

  R rows_[kTileRows];
  int64_t first_;
  int size_;
};

}  // namespace tw
