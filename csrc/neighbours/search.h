// Finds the nearest agents in the plane, in the order of (float32 distance, id). The results are
// those of comparing every pair, which is also how small games are searched.
#pragma once

#include "neighbours/tree.h"

namespace tw {

// A packet of agents from a crowd, each looking for its kCount nearest.
template <int kCount, bool kAmongThemselves>
struct Seekers {
  static constexpr int kWanted = kCount;

  Shortlist<kWanted> shortlist;
  float x[kPacket], y[kPacket];
  int id[kPacket];

  template <class Crowd>
  TW_FN Seekers(const Crowd& crowd, int first, float radius) : shortlist(radius) {
    for (int lane = 0; lane < kPacket; ++lane) {
      const int i = min(first + lane, crowd.size - 1);
      x[lane] = crowd.x[i], y[lane] = crowd.y[i], id[lane] = crowd.id[i];
    }
  }

  template <class Crowd>
  TW_PASS void meet(const Crowd& crowd, int batch) {
    alignas(Ranks) Rank ranks[kBatch][kPacket];
    short_loop<kBatch>([&](int c) TW_INLINE {
      const int j = batch * kBatch + c, other = crowd.id[j];
      const float other_x = crowd.x[j], other_y = crowd.y[j];
      TW_AS_VECTOR
      for (int lane = 0; lane < kPacket; ++lane) {
        const float distance = length(other_x - x[lane], other_y - y[lane]);
        const float itself = kAmongThemselves && other == id[lane] ? INFINITY : 0;
        const Rank rank = Rank::of(distance + itself, other);
        ranks[c][lane].id = rank.id, ranks[c][lane].remoteness = rank.remoteness;
      }
    });
    shortlist.offer(ranks);
  }
};

// Sets nearest[i] for each agent i of the crowd.
template <bool kAmongThemselves, class Crowd, class Targets, int kWanted>
TW_FN void search(const Crowd& crowd, const Targets& targets, float radius,
                  int (*nearest)[kWanted]) {
  // Counting agents, not packets, lets the driver judge whether the work is worth spreading.
  each(crowd.size, [&](int first) TW_INLINE {
    if (first % kPacket) return;
    Seekers<kWanted, kAmongThemselves> seekers(crowd, first, radius);
    if constexpr (requires { targets.curve; }) {
      targets.visit(seekers, crowd.curve.place(min(first + kPacket / 2, crowd.size - 1)));
    } else {
      for (int batch = 0; batch < targets.batches(); ++batch) seekers.meet(targets, batch);
    }
    for (int lane = 0; lane < kPacket; ++lane) {
      int* found = nearest[seekers.id[lane]];
      short_loop<kWanted>([&](int k) TW_INLINE { found[k] = seekers.shortlist.id(k, lane); });
    }
  });
}

// For each present agent, the kWanted nearest others that are present.
template <int kCount, int kWanted>
class Neighbours {
 public:
  TW_PASS void find(Points points) {
    crowd_.gather(points);
    search<true>(crowd_, crowd_, INFINITY, nearest_);
  }

  // kNobody where there are too few.
  TW_FN int of(int agent, int k) const { return nearest_[agent][k]; }

 private:
  std::conditional_t<(kCount > 160), Tree<kCount>, Crowd<kCount>> crowd_;
  int nearest_[kCount][kWanted];
};

template <int kCount>
class Neighbours<kCount, 0> {
 public:
  TW_FN void find(Points) {}
  TW_FN int of(int, int) const { return kNobody; }
};

// For each present seeker, the nearest present target strictly within a radius, or kNobody.
template <int kSeekers, int kTargets>
class NearestWithin {
 public:
  TW_FN void find(Points seekers, Points targets, float radius) {
    if constexpr (kEveryPair) {
      each(kSeekers, [&](int i) TW_INLINE { nearest_[i][0] = scan(seekers, i, targets, radius); });
    } else {
      seekers_.gather(seekers);
      targets_.gather(targets);
      each(kSeekers, [&](int i) TW_INLINE { nearest_[i][0] = kNobody; });
      search<false>(seekers_, targets_, radius, nearest_);
    }
  }

  TW_FN int of(int seeker) const { return nearest_[seeker][0]; }

 private:
  static constexpr bool kEveryPair = kTargets <= 32 || kSeekers <= 16;

  static TW_FN int scan(Points seekers, int i, Points targets, float least) {
    int nearest = kNobody;
    short_loop<kTargets>([&](int j) TW_INLINE {
      const float distance = length(targets.x[j] - seekers.x[i], targets.y[j] - seekers.y[i]);
      const bool nearer = (targets.present[j] != 0) & (distance < least);
      least = nearer ? distance : least, nearest = nearer ? j : nearest;
    });
    return seekers.present[i] ? nearest : kNobody;
  }

  struct Unused {};

  std::conditional_t<kEveryPair, Unused, SortedCrowd<kSeekers>> seekers_;
  std::conditional_t<kEveryPair, Unused, Tree<kTargets>> targets_;
  int nearest_[kSeekers][1];
};

}  // namespace tw
