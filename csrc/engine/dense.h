// The layers of an actor, for a batch of agents that lie side by side as lanes. Each driver has its
// `Layers`. An output sums its inputs in order, from the bias, so that all give the same bits.
#pragma once

#include "engine/declaration.h"

namespace tw {

constexpr int kActorLanes = 32, kFeaturePitch = kActorLanes + kFeaturePadding;

using Features = float (*)[kFeaturePitch];

template <Activation kKind>
TW_FN float activate(float x) {
  return kKind == Activation::kTanh ? tanh(x) : kKind == Activation::kRelu ? max(x, 0.0f) : x;
}

// Layers are numbered through the groups.
template <int kIndex>
struct Layer {
  static constexpr int kNumber = kIndex;
  static constexpr int kInputs = kLayerShapes[kIndex].inputs,
                       kOutputs = kLayerShapes[kIndex].outputs;
  static constexpr Activation kActivation = kLayerShapes[kIndex].activation;

  // `[kOutputs, kInputs]`, as torch keeps them.
  static TW_FN const float* weights(const Call& call) { return call.weights[2 * kIndex]; }
  static TW_FN const float* biases(const Call& call) { return call.weights[2 * kIndex + 1]; }

  // The nearest output that exists, where they are taken `together` at a time.
  static TW_FN int clamped(int output, int together) {
    return kOutputs % together ? min(output, kOutputs - 1) : output;
  }
};

}  // namespace tw
