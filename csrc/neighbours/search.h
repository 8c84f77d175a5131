// Finds the nearest agents in the plane, in the order of (float32 distance, id). The results are
// those of comparing every pair, which is also how small games are searched.
#pragma once

#include "neighbours/tree.h"

namespace tw {

// A packet of agents from a crowd, each looking for its kWanted nearest.
template <int kWanted, bool kSkipsItself>
struct Seekers {
  static constexpr int kSeeds = kWanted > 1;

  float x[kPacket], y[kPacket];
  int id[kPacket];
  Shortlist<kWanted> shortlist;

  template <class Crowd>
  TW_FN Seekers(const Crowd& crowd, int first, float radius) : shortlist(radius) {
    for (int lane = 0; lane < kPacket; ++lane) {
      const int i = min(first + lane, crowd.size - 1);
      x[lane] = crowd.x[i], y[lane] = crowd.y[i], id[lane] = crowd.id[i];
    }
  }

  template <class Crowd>
  TW_FN void meet(const Crowd& crowd, int batch) {
    alignas(8 * kPacket) Rank ranks[kBatch][kPacket];
    repeat<kBatch>([&](int c) TW_INLINE {
      const int j = batch * kBatch + c, other = crowd.id[j];
      const float other_x = crowd.x[j], other_y = crowd.y[j];
      _Pragma("GCC unroll 1") for (int lane = 0; lane < kPacket; ++lane) {
        const float distance = length(other_x - x[lane], other_y - y[lane]);
        ranks[c][lane] = rank_of(kSkipsItself && other == id[lane] ? INFINITY : distance, other);
      }
    });
    shortlist.offer(ranks);
  }
};

template <class Packet, int kWanted, class Crowd, class Targets, class Found>
TW_FN void search(const Crowd& crowd, const Targets& targets, float radius, Found found) {
  each(crowd.size, [&](int first) TW_INLINE {
    if (first % kPacket) return;
    Packet seekers(crowd, first, radius);
    if constexpr (requires { targets.curve; }) {
      targets.visit(seekers, crowd.curve.place(min(first + kPacket / 2, crowd.size - 1)));
    } else {
      for (int batch = 0; batch < targets.batches(); ++batch) seekers.meet(targets, batch);
    }
    for (int lane = 0; lane < kPacket; ++lane) {
      repeat<kWanted>([&](int k)
                          TW_INLINE { found(seekers.id[lane], k, seekers.shortlist.id(k, lane)); });
    }
  });
}

// For each present agent, the kWanted nearest others that are present.
template <int kCount, int kWanted>
struct Neighbours {
  int of[kCount][kWanted];  // kNobody where there are too few; not set for the absent
  std::conditional_t<(kCount > 160), Tree<kCount>, Crowd<kCount>> crowd;

  TW_PASS void find(Points points) {
    crowd.gather(points);
    search<Seekers<kWanted, true>, kWanted>(crowd, crowd, INFINITY,
                                            [&](int i, int k, int j) TW_INLINE { of[i][k] = j; });
  }
};

template <int kCount>
struct Neighbours<kCount, 0> {
  int of[1][1];

  TW_FN void find(Points) {}
};

// For each present seeker, the nearest present target strictly within a radius, or kNobody.
template <int kSeekers, int kTargets, bool kFew = (kTargets <= 64 || kSeekers <= 64)>
struct Nearest {
  int of[kSeekers];

  TW_FN void find(Points seekers, Points targets, float radius) {
    each(kSeekers, [&](int i) TW_INLINE {
      float least = radius;
      int nearest = kNobody;
      repeat<kTargets>([&](int j) TW_INLINE {
        const float distance = length(targets.x[j] - seekers.x[i], targets.y[j] - seekers.y[i]);
        const bool nearer = (targets.present[j] != 0) & (distance < least);
        least = nearer ? distance : least, nearest = nearer ? j : nearest;
      });
      of[i] = seekers.present[i] ? nearest : kNobody;
    });
  }
};

template <int kSeekers, int kTargets>
struct Nearest<kSeekers, kTargets, false> {
  int of[kSeekers];
  SortedCrowd<kSeekers> crowd;
  Tree<kTargets> tree;

  TW_PASS void find(Points seekers, Points targets, float radius) {
    crowd.gather(seekers);
    tree.gather(targets);
    each(kSeekers, [&](int i) TW_INLINE { of[i] = kNobody; });
    search<Seekers<1, false>, 1>(crowd, tree, radius,
                                 [&](int i, int, int j) TW_INLINE { of[i] = j; });
  }
};

}  // namespace tw
