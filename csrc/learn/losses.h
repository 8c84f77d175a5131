// Losses turn a tile's outputs into their gradients. PPO's two give those of TorchRL's
// `ClipPPOLoss`, as a weighted mean over the samples.
#pragma once

#include "learn/network.h"

namespace tw {

using Lanes = float[kTile];

// The samples in a tile. Spare lanes repeat the last one, and count for nothing.
struct Samples {
  int64_t index[kTile];
  Lanes share;  // 1 / the samples of the call, or 0 in a spare lane
};

// Gradients that autograd hands over.
struct GivenLoss {
  static constexpr int kAgents = 1, kStatistics = 0;

  TW_FN void differentiate(const Job& job, const Samples& samples, Network& network, Lanes*) {
    block_grid(kTile, kOutputs, [&](int lane, int o) TW_INLINE {
      const float given = job.output_gradients[samples.index[lane] * kOutputs + o];
      network.at<kLayers>(lane)[o] = samples.share[lane] > 0 ? given : 0;
    });
  }
};

// A frame has `kCount` samples, and each output is one agent's value.
template <int kCount>
struct ValueLoss {
  static constexpr int kAgents = kCount, kStatistics = 1;

  TW_PASS void differentiate(const Job& job, const Samples& samples, Network& network,
                             Lanes* totals) {
    block_each(kTile, [&](int lane) TW_INLINE {
      short_loop<kOutputs>([&](int o) TW_INLINE {
        const int64_t at = samples.index[lane] * kOutputs + o;
        const float weight = job.coefficient * job.weights[at] * samples.share[lane] / kOutputs;
        float& output = network.at<kLayers>(lane)[o];
        const float error = output - job.targets[at];
        totals[0][lane] += weight * error * error;
        output = 2 * weight * error;
      });
    });
  }
};

struct Score {
  float log_prob, entropy;
};

// A distribution loads its samples, scores them from the outputs, and then replaces the outputs
// with the gradient of `slopes.log_prob * log_prob + slopes.entropy * entropy`.
template <bool kMasked, int... kSizes>
class Categoricals {
 public:
  TW_FN void load(const Job& job, int64_t sample, int lane) {
    for (int h = 0; h < kHeads; ++h) {
      actions_[h][lane] = static_cast<const int64_t*>(job.actions)[sample * kHeads + h];
    }
    if constexpr (kMasked) {
      for (int c = 0; c < kOutputs; ++c) chances_[c][lane] = job.masks[sample * kOutputs + c];
    }
  }

  TW_FN Score score(Lanes* logits, int lane) {
    Score score = {0, 0};
    each_head([&](int h, int first, auto each_choice) TW_INLINE {
      if constexpr (kMasked) {  // a mask that allows nothing bans nothing
        float allowed = 0;
        each_choice([&](int c) TW_INLINE { allowed += chances_[c][lane]; });
        each_choice([&](int c) TW_INLINE {
          const float logit = logits[c][lane];
          logits[c][lane] = (allowed > 0) & (chances_[c][lane] == 0) ? kMaskedLogit : logit;
        });
      }
      float best = logits[first][lane], total = 0, entropy = 0;
      each_choice([&](int c) TW_INLINE { best = max(best, logits[c][lane]); });
      each_choice([&](int c) TW_INLINE {
        const float gap = logits[c][lane] -= best;
        total += chances_[c][lane] = gap < -80 ? 0 : exp(gap);
      });
      const float log_total = log(total), scale = 1 / total;
      each_choice([&](int c) TW_INLINE {
        const float log_chance = logits[c][lane] -= log_total;
        entropy -= (chances_[c][lane] *= scale) * log_chance;
        score.log_prob += c - first == actions_[h][lane] ? log_chance : 0;
      });
      score.entropy += entropies_[h][lane] = entropy;
    });
    return score;
  }

  TW_FN void differentiate(Lanes* logits, int lane, Score slopes) {
    each_head([&](int h, int first, auto each_choice) TW_INLINE {
      each_choice([&](int c) TW_INLINE {
        const float chance = chances_[c][lane], taken = c - first == actions_[h][lane] ? 1 : 0;
        logits[c][lane] = slopes.log_prob * (taken - chance) -
                          slopes.entropy * chance * (logits[c][lane] + entropies_[h][lane]);
      });
    });
  }

 private:
  static constexpr int kHeads = sizeof...(kSizes);

  template <int kSize, class F>
  TW_FN static void visit_head(F& f, int& h, int& first) {
    f(h, first,
      [&](auto g) TW_INLINE { short_loop<kSize>([&](int c) TW_INLINE { g(first + c); }); });
    h += 1, first += kSize;
  }

  template <class F>
  TW_FN static void each_head(F f) {
    int h = 0, first = 0;
    (visit_head<kSizes>(f, h, first), ...);
  }

  int actions_[kHeads][kTile];
  Lanes chances_[kOutputs], entropies_[kHeads];
};

// Actions come scaled to [-1, 1]. The entropy has no closed form, so as in TorchRL it is estimated
// from one reparameterised sample.
class TanhNormals {
 public:
  TW_FN void load(const Job& job, int64_t sample, int lane) {
    for (int a = 0; a < kSize; ++a) {
      errors_[a][lane] = static_cast<const float*>(job.actions)[sample * kSize + a];
      noise_[a][lane] = job.noise[sample * kSize + a];
    }
  }

  TW_FN Score score(Lanes* outputs, int lane) {
    constexpr float kLimit = 0.999999f, kLogRootTwoPi = 0.918938533f, kLogFour = 1.38629436f;
    Score score = {-kLogVolume, kLogVolume};
    short_loop<kSize>([&](int a) TW_INLINE {
      const float log_scale = clamped(outputs[kSize + a][lane]), scale = exp(log_scale);
      const float unit = clamp(errors_[a][lane], -kLimit, kLimit), noise = noise_[a][lane];
      const float above = log(1 + unit), below = log(1 - unit), loc = outputs[a][lane];
      const float z = errors_[a][lane] = ((above - below) / 2 - loc) / scale;
      score.log_prob -= z * z / 2 + log_scale + kLogRootTwoPi + above + below;
      const float drawn = abs(loc + scale * noise);
      const float log_slope = kLogFour - 2 * (drawn + log(1 + exp(-2 * drawn)));
      score.entropy += noise * noise / 2 + log_scale + kLogRootTwoPi + log_slope;
    });
    return score;
  }

  TW_FN void differentiate(Lanes* outputs, int lane, Score slopes) {
    short_loop<kSize>([&](int a) TW_INLINE {
      const float given = outputs[kSize + a][lane], scale = exp(clamped(given));
      const float z = errors_[a][lane], spread = scale * noise_[a][lane];
      const float pull = -2 * tanh(outputs[a][lane] + spread);
      outputs[a][lane] = slopes.log_prob * z / scale + slopes.entropy * pull;
      const float widening = slopes.log_prob * (z * z - 1) + slopes.entropy * (1 + pull * spread);
      outputs[kSize + a][lane] = given == clamped(given) ? widening : 0;
    });
  }

 private:
  static constexpr int kSize = (kOutputs + 1) / 2;

  TW_FN static float clamped(float log_scale) {
    return clamp(log_scale, float{kLeastLogScale}, float{kMostLogScale});
  }

  Lanes errors_[kSize], noise_[kSize];  // an error is the action until it is scored
};

// The clipped surrogate, less `coefficient` times the entropy.
template <int kCount, class Distribution>
class PolicyLoss {
 public:
  static constexpr int kAgents = kCount;
  static constexpr int kStatistics = 4;  // the surrogate, entropy, divergence and clipped share

  TW_PASS void differentiate(const Job& job, const Samples& samples, Network& network,
                             Lanes* totals) {
    block_each(kTile, [&](int lane) TW_INLINE {
      const int64_t sample = samples.index[lane];
      distribution_.load(job, sample, lane);
      log_probs_[lane] = job.log_probs[sample];
      advantages_[lane] = job.targets[sample];
      weights_[lane] = job.weights[sample] * samples.share[lane];
      for (int o = 0; o < kOutputs; ++o) outputs_[o][lane] = network.at<kLayers>(lane)[o];
    });
    const float epsilon = job.clip_epsilon, bonus = job.coefficient;
    block_each(kTile, [&](int lane) TW_INLINE {
      const Score score = distribution_.score(outputs_, lane);
      const float log_ratio = score.log_prob - log_probs_[lane], ratio = exp(log_ratio);
      const float weight = weights_[lane], advantage = weight * advantages_[lane];
      const float clipped = clamp(ratio, 1 - epsilon, 1 + epsilon);
      const float gain = advantage * ratio, least = min(gain, advantage * clipped);
      distribution_.differentiate(outputs_, lane, {gain == least ? -gain : 0, -bonus * weight});
      totals[0][lane] -= least;
      totals[1][lane] += weight * score.entropy;
      totals[2][lane] -= weight * log_ratio;
      totals[3][lane] += clipped == ratio ? 0 : weight;
    });
    block_grid(kTile, kOutputs, [&](int lane, int o) TW_INLINE {
      network.at<kLayers>(lane)[o] = outputs_[o][lane];
    });
  }

 private:
  Distribution distribution_;
  Lanes outputs_[kOutputs], log_probs_, advantages_, weights_;
};

}  // namespace tw
