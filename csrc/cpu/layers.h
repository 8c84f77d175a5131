// An actor's layers on the CPU.
#pragma once

#include "cpu/pack.h"
#include "engine/dense.h"

namespace tw {

template <int kInputs, int kOutputs>
TW_FN void dense_block(const float* weights, const float* biases, Features in, Features out,
                       int lane) {
  Pack sums[kOutputs][kBlockPacks];
  auto each_sum = [](auto f) TW_INLINE {
    unroll<0, kOutputs * kBlockPacks>([&](int i)
                                          TW_INLINE { f(i / kBlockPacks, i % kBlockPacks); });
  };
  each_sum([&](int o, int p) TW_INLINE { sums[o][p] = broadcast(biases[o]); });
  for (int i = 0; i < kInputs; ++i) {
    const Pack* x = reinterpret_cast<const Pack*>(&in[i][lane]);
    each_sum([&](int o, int p) TW_INLINE {
      sums[o][p] = multiply_add(broadcast(weights[o * kInputs + i]), x[p], sums[o][p]);
    });
  }
  each_sum([&](int o, int p) TW_INLINE { reinterpret_cast<Pack*>(&out[o][lane])[p] = sums[o][p]; });
}

// `weights` is `[kOutputs, kInputs]`, as torch keeps it.
template <int kInputs, int kOutputs>
TW_PASS void dense(const float* weights, const float* biases, Features in, Features out) {
  constexpr int kLanesPerBlock = kBlockPacks * kPackWidth;
  constexpr int kLaneBlocks = kActorLanes / kLanesPerBlock;
  constexpr int kWhole = kOutputs / kBlockOutputs, kRest = kOutputs % kBlockOutputs;
  block_each((kWhole + (kRest > 0)) * kLaneBlocks, [=](int block) TW_INLINE {
    const int first = block / kLaneBlocks * kBlockOutputs;
    const int lane = block % kLaneBlocks * kLanesPerBlock;
    const float* own = weights + first * kInputs;
    if (first < kWhole * kBlockOutputs) {
      dense_block<kInputs, kBlockOutputs>(own, biases + first, in, out + first, lane);
    } else if constexpr (kRest > 0) {
      dense_block<kInputs, kRest>(own, biases + first, in, out + first, lane);
    }
  });
}

template <Activation kActivation, int kWidth>
TW_PASS void activate_all(Features features) {
  float* values = features[0];
  block_each(kWidth * kFeaturePitch,
             [=](int i) TW_INLINE { values[i] = activate<kActivation>(values[i]); });
}

struct Layers {
  void load(const Call&) {}

  template <class L>
  TW_FN void apply(const Call& call, Features in, Features out) {
    dense<L::kInputs, L::kOutputs>(L::weights(call), L::biases(call), in, out);
    if constexpr (L::kActivation != Activation::kNone)
      activate_all<L::kActivation, L::kOutputs>(out);
  }
};

}  // namespace tw
