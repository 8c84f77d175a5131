// Keeps the nearest few of many candidates, by networks of min and max that never branch.
#pragma once

#include "engine/math.h"

namespace tw {

constexpr int kNobody = -1;

// Candidates come in batches. A packet of seekers meets each batch together, one seeker to a lane.
constexpr int kBatch = 8;

// A rank is a distance's bits above an id, so one comparison also settles ties. Positive doubles
// order as their bits do, and unlike 64-bit integers they have a vector min and max on every CPU.
#ifdef __CUDACC__
using Rank = uint64_t;
constexpr int kPacket = 1;
#else
using Rank = double;
constexpr int kPacket = 8;
#endif

TW_FN Rank rank_of(float distance, uint32_t id) {
  constexpr uint32_t kNeverSubnormal = 1 << 20;  // which the CPU may be set to treat as 0
  return bit_cast<Rank>(uint64_t{bit_cast<uint32_t>(distance) + kNeverSubnormal} << 32 | id);
}

TW_FN int id_of(Rank rank) { return static_cast<int>(bit_cast<uint64_t>(rank)); }

TW_FN float distance_of(Rank rank) {
  return bit_cast<float>(static_cast<uint32_t>(bit_cast<uint64_t>(rank) >> 32) - (1 << 20));
}

// Calls f(i) for i in [0, kCount). Short loops are unrolled, so their arrays stay in registers.
template <int kCount, class F>
TW_FN void repeat(F f) {
  if constexpr (kCount <= 32) {
    unroll<0, kCount>([&](int i) TW_INLINE { f(i); });
  } else {
    for (int i = 0; i < kCount; ++i) f(i);
  }
}

TW_FN void put_in_order(Rank& first, Rank& second) {
  const Rank least = min(first, second);
  second = max(second, first), first = least;
}

// Batcher's odd-even merge sort.
TW_FN void sort_batch(Rank (&batch)[kBatch]) {
  unroll<0, 19>([&](auto i) TW_INLINE {
    constexpr int kPairs[][2] = {{0, 1}, {2, 3}, {4, 5}, {6, 7}, {0, 2}, {1, 3}, {4, 6},
                                 {5, 7}, {1, 2}, {5, 6}, {0, 4}, {1, 5}, {2, 6}, {3, 7},
                                 {2, 4}, {3, 5}, {1, 2}, {3, 4}, {5, 6}};
    constexpr int kFirst = kPairs[i][0], kSecond = kPairs[i][1];
    put_in_order(batch[kFirst], batch[kSecond]);
  });
}

constexpr int bits_for(int count) { return count <= 1 ? 0 : 1 + bits_for((count + 1) / 2); }

// Sorts ranks that rise and then fall: Batcher's bitonic merge, counted from the end.
template <int kCount>
TW_FN void sort_peak(Rank (&ranks)[kCount]) {
  constexpr int kRounds = bits_for(kCount);
  repeat<kRounds>([&](int round) TW_INLINE {
    const int stride = 1 << (kRounds - 1 - round);
    repeat<kCount>([&](int i) TW_INLINE {
      const int later = kCount - 1 - i;
      if (!(i & stride) && later >= stride) put_in_order(ranks[later - stride], ranks[later]);
    });
  });
}

// For each seeker of a packet, the kWanted least ranks so far, in ascending order.
template <int kWanted>
class Shortlist {
 public:
  // Only candidates strictly within the radius count.
  TW_FN explicit Shortlist(float radius) : limit_(rank_of(radius, 0)) {
    repeat<kWanted>([&](int k) TW_INLINE {
      for (int lane = 0; lane < kPacket; ++lane) best_[k][lane] = limit_;
    });
  }

  TW_FN void offer(const Rank (&candidates)[kBatch][kPacket]) {
    _Pragma("GCC unroll 1") for (int lane = 0; lane < kPacket; ++lane) {
      Rank batch[kBatch], best[kWanted];
      repeat<kBatch>([&](int c) TW_INLINE { batch[c] = candidates[c][lane]; });
      sort_batch(batch);
      repeat<kWanted>([&](int k) TW_INLINE {
        const int rival = kWanted - 1 - k;
        best[k] = rival < kBatch ? min(best_[k][lane], batch[rival % kBatch]) : best_[k][lane];
      });
      sort_peak(best);
      repeat<kWanted>([&](int k) TW_INLINE { best_[k][lane] = best[k]; });
    }
  }

  // What a candidate has to beat.
  TW_FN Rank worst(int lane) const { return best_[kWanted - 1][lane]; }

  TW_FN int id(int k, int lane) const {
    return best_[k][lane] < limit_ ? id_of(best_[k][lane]) : kNobody;
  }

 private:
  alignas(8 * kPacket) Rank best_[kWanted][kPacket];
  Rank limit_;
};

}  // namespace tw
