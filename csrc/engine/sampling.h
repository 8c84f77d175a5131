// Draws one agent's action from a network's outputs. torchrl_warp/policies/heads.py is the same
// distribution in torch.
#pragma once

#include "engine/declaration.h"
#include "engine/dense.h"

namespace tw {

constexpr float kMaskedLogit = -1e9f;

template <class T>
struct Sample {
  T action;
  float log_prob;
};

// `scratch` has as many features as `logits`. `exploring` is 0 or 1: as a factor, it vectorises.
template <int kChoices>
TW_FN Sample<int> sample_categorical(Features logits, Features scratch, int lane, Random& random,
                                     int exploring) {
  float best = logits[0][lane];
  int best_choice = 0;
  short_loop<kChoices>([&](int c) TW_INLINE {
    best_choice = logits[c][lane] > best ? c : best_choice;
    best = max(best, logits[c][lane]);
  });
  float total = 0;
  short_loop<kChoices>([&](int c) TW_INLINE {
    const float gap = logits[c][lane] - best;
    scratch[c][lane] = total += gap < -80 ? 0 : exp(gap);
  });
  const float threshold = random.uniform() * total;  // always below the total
  int choice = 0;
  short_loop<kChoices - 1>([&](int c) TW_INLINE { choice += scratch[c][lane] <= threshold; });
  choice = best_choice + exploring * (choice - best_choice);
  float logit = best;
  short_loop<kChoices>([&](int c) TW_INLINE {
    const float candidate = logits[c][lane];
    logit = c == choice ? candidate : logit;
  });
  return {choice, (logit - best) - log(total)};
}

TW_FN float scale_from(float log_scale) { return exp(clamp(log_scale, -5.0f, 2.0f)); }

// The density is that of the rounded action, which is all that a loss will see.
TW_FN Sample<float> sample_tanh_normal(float loc, float scale, float low, float high,
                                       Random& random, int exploring) {
  constexpr float kLimit = 0.999999f, kLogRootTwoPi = 0.918938533f;
  const float middle = (high + low) / 2, reach = (high - low) / 2;
  const float noise = random.normal() * exploring;
  const float squashed = clamp(tanh(loc + scale * noise), -kLimit, kLimit);
  const float action = clamp(middle + reach * squashed, low, high);

  const float unit = clamp((action - middle) / reach, -kLimit, kLimit);
  const float above = log(1 + unit), below = log(1 - unit);
  const float z = ((above - below) / 2 - loc) / scale;
  return {action, -z * z / 2 - log(scale * reach) - kLogRootTwoPi - (above + below)};
}

}  // namespace tw
