// The vocabulary of the generated declaration, which lays out one environment's row.
#pragma once

#include "engine/call.h"
#include "engine/random.h"

namespace tw {

// One component of an action: one of `choices`, or a real number if that is 0.
struct Head {
  int choices;
  int first_choice;  // among the group's mask entries and logits
  float low, high;
  bool clip;
};

struct Group {
  int first_agent, agents;
  Range heads;
  int mask_leaf;  // -1 if there is none
};

enum class Activation { kNone, kTanh, kRelu };

struct LayerShape {
  int inputs, outputs;
  Activation activation;
};

// One group's part of an actor. Without layers, the group acts at random.
struct Network {
  Range inputs;  // into kInputLeaves
  Range layers;  // into kLayerShapes
  int log_prob_leaf;
  int output_count, output_leaves[2];  // logits, or loc and scale
};

}  // namespace tw
