// Finds the nearest agents in the plane, in the order of (float32 distance, id).
#pragma once

#include "engine/math.h"

namespace tw {

constexpr int kNobody = -1;

struct Points {
  const float *x, *y;
  const int* present;
  float extent;

  TW_FN Points from(int first) const { return {x + first, y + first, present + first, extent}; }
};

TW_FN float length(float dx, float dy) { return sqrt(dx * dx + dy * dy); }

template <int kSeekers, int kTargets>
struct Nearest {
  int of[kSeekers];

  TW_FN void find(Points seekers, Points targets, float radius) {
    each(kSeekers, [&](int i) {
      float least = seekers.present[i] ? radius : 0;
      int nearest = kNobody;
      for (int j = 0; j < kTargets; ++j) {
        const float distance = length(targets.x[j] - seekers.x[i], targets.y[j] - seekers.y[i]);
        if (targets.present[j] && distance < least) least = distance, nearest = j;
      }
      of[i] = nearest;
    });
  }
};

template <int kCount, int kWanted>
struct Neighbours {
  int of[kCount][kWanted + 1];

  TW_FN void find(Points points) {
    each(kCount, [&](int i) {
      float best[kWanted + 1];
      for (int k = 0; k < kWanted; ++k) best[k] = INFINITY, of[i][k] = kNobody;
      for (int j = 0; j < kCount; ++j) {
        if (j == i || !points.present[j]) continue;
        const float distance = length(points.x[j] - points.x[i], points.y[j] - points.y[i]);
        int k = kWanted;
        for (; k > 0 && distance < best[k - 1]; --k) best[k] = best[k - 1], of[i][k] = of[i][k - 1];
        best[k] = distance, of[i][k] = j;
      }
    });
  }
};

}  // namespace tw
