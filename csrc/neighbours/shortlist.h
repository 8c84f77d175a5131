// Keeps the nearest few of many candidates, by networks of min and max that never branch.
#pragma once

#include "engine/math.h"
#ifndef __CUDACC__
#include "cpu/pack.h"
#endif

// Keeps a short loop whole, which GCC then vectorises far better than its unrolled parts.
#ifdef __CUDACC__
#define TW_AS_VECTOR
#else
#define TW_AS_VECTOR _Pragma("GCC unroll 1")
#endif

namespace tw {

constexpr int kNobody = -1;

// Candidates come in batches. A packet of seekers meets each batch together, one seeker to a lane.
constexpr int kBatch = 8;

// Read as one number, a rank has a distance above an id, so one comparison also settles ties.
struct Rank {
  static constexpr int kNeverSubnormal = 1 << 20;  // which a CPU may be set to treat as 0

  int id, remoteness;

  static TW_FN Rank of(float distance, int id) {
    return {id, bit_cast<int>(distance) + kNeverSubnormal};
  }
};

// The ranks of a register's worth of lanes. Positive doubles order as their bits do, and unlike
// 64-bit integers they have a vector min and max on every CPU.
#ifdef __CUDACC__
constexpr int kPacket = 1;
using Ranks = uint64_t;
#else
constexpr int kPacket = 8;
typedef double Ranks __attribute__((vector_size(sizeof(Pack))));
#endif

TW_FN void put_in_order(Ranks& first, Ranks& second) {
  const Ranks least = min(first, second);
  second = max(first, second), first = least;
}

// Batcher's odd-even merge sort.
TW_FN void sort_batch(Ranks (&batch)[kBatch]) {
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
TW_FN void sort_peak(Ranks (&ranks)[kCount]) {
  constexpr int kRounds = bits_for(kCount);
  short_loop<kRounds>([&](int round) TW_INLINE {
    const int stride = 1 << (kRounds - 1 - round);
    short_loop<kCount>([&](int i) TW_INLINE {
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
  TW_FN explicit Shortlist(float radius) {
    short_loop<kWanted>([&](int k) TW_INLINE {
      for (int lane = 0; lane < kPacket; ++lane) best_[k][lane] = Rank::of(radius, 0);
    });
    limit_ = best_[0][0].remoteness;
  }

  TW_FN void offer(const Rank (&candidates)[kBatch][kPacket]) {
    for (int lane = 0; lane < kPacket; lane += sizeof(Ranks) / sizeof(Rank)) {
      Ranks batch[kBatch], best[kWanted];
      short_loop<kBatch>([&](int c) TW_INLINE { batch[c] = load(&candidates[c][lane]); });
      sort_batch(batch);
      short_loop<kWanted>([&](int k) TW_INLINE { best[k] = load(&best_[k][lane]); });
      short_loop<min(kWanted, kBatch)>(
          [&](int c) TW_INLINE { best[kWanted - 1 - c] = min(best[kWanted - 1 - c], batch[c]); });
      sort_peak(best);
      short_loop<kWanted>([&](int k) TW_INLINE { store(&best_[k][lane], best[k]); });
    }
  }

  // Whether a candidate of this rank would get in.
  TW_FN bool admits(int lane, Rank rank) const {
    const Rank worst = best_[kWanted - 1][lane];
    return rank.remoteness < worst.remoteness + (rank.id < worst.id);
  }

  TW_FN int id(int k, int lane) const {
    const Rank rank = best_[k][lane];
    return rank.remoteness < limit_ ? rank.id : kNobody;
  }

 private:
  static TW_FN Ranks load(const Rank* from) {
    Ranks ranks;
    memcpy(&ranks, from, sizeof ranks);
    return ranks;
  }

  static TW_FN void store(Rank* to, Ranks ranks) { memcpy(to, &ranks, sizeof ranks); }

  alignas(Ranks) Rank best_[kWanted][kPacket];
  int limit_;
};

}  // namespace tw
