// An MLP policy inside the rollout loop, with one network for each group. It follows generated
// constants: `kActivation`, `kNetworks`, `kWidths` and `kInputLeaves`.
#pragma once

#include "engine/rollout.h"
#include "engine/sampling.h"

namespace tw {

class Actor {
 public:
  TW_FN void choose(Tile& tile, const Call& call) {
    unroll<0, kGroupCount>([&](auto g) TW_INLINE {
      constexpr int kGroup = g, kCount = kGroups[kGroup].agents;
      const int agents = (kLanes ? kTileRows : tile.size()) * kCount;
      for (int first = 0; first < agents; first += kActorLanes) {
        const int lanes = kLanes ? kActorLanes : min(agents - first, int{kActorLanes});
        gather<kGroup>(tile, first, lanes);
        forward<kGroup>(call);
        mask<kGroup>(tile, first, lanes);
        sample<kGroup>(call.source == ActionSource::kSampledActor);
        scatter<kGroup>(tile, first, lanes);
      }
      hand_over<kGroup>(tile, call);
    });
  }

 private:
  static_assert(!kLanes || kTileRows == kActorLanes);

  // The words of one agent.
  struct Agent {
    Tile& tile;
    int row, member;

    template <int kLeaf>
    TW_FN int index(int element) const {
      constexpr Leaf leaf = kLeaves[kLeaf];
      return leaf.first + member * leaf.stride + element;
    }

    template <int kLeaf>
    TW_FN Element<kLeaves[kLeaf].type> read(int element) const {
      auto word = [&](int w) TW_INLINE -> uint32_t { return tile.word(row, w); };
      return from_words<Stored<kLeaves[kLeaf].type>>(word, index<kLeaf>(element));
    }

    template <int kLeaf>
    TW_FN auto& at(int element) const {
      return tile.word(row, index<kLeaf>(element));
    }
  };

  template <int kGroup, class F>
  TW_FN static void each_agent(Tile& tile, int first, int lanes, F f) {
    block_each(kLanes ? kActorLanes : lanes, [&](int lane) TW_INLINE {
      // Lanes take one member of the group at a time. Teams count its members through their rows.
      constexpr int kCount = kGroups[kGroup].agents;
      const int row = kLanes ? lane : (first + lane) / kCount;
      const int member = kCount == 1 ? 0 : kLanes ? first / kActorLanes : (first + lane) % kCount;
      f(Agent{tile, row, member}, lane);
    });
  }

  // Layers alternate between the two buffers.
  TW_FN Features outputs() { return features_[kLayers % 2]; }
  TW_FN Features scratch() { return features_[1 - kLayers % 2]; }

  template <int kGroup>
  TW_PASS void gather(Tile& tile, int first, int lanes) {
    constexpr Range inputs = kNetworks[kGroup].inputs;
    constexpr int kFirstAgent = kGroups[kGroup].first_agent;
    if (lanes < kActorLanes) {  // spare lanes are computed too, so they must hold ordinary numbers
      constexpr int kInputs = kWidths[kGroup][0];
      block_grid(kInputs, kActorLanes,
                 [&](int f, int lane) TW_INLINE { features_[0][f][lane] = 0; });
      block_each(kActorLanes, [&](int lane) TW_INLINE {
        keys_[0][lane] = keys_[1][lane] = clocks_[lane] = streams_[lane] = 0;
      });
    }
    each_agent<kGroup>(tile, first, lanes, [&](Agent agent, int lane) TW_INLINE {
      int feature = 0;
      unroll<inputs.begin, inputs.end>([&](auto i) TW_INLINE {
        constexpr int kLeaf = kInputLeaves[i];
        constexpr Leaf leaf = kLeaves[kLeaf];
        short_loop<leaf.width>([&](int e) TW_INLINE {
          if constexpr (kLeaves[kLeaf].type == Type::kInt) {  // a 32-bit conversion vectorises
            features_[0][feature++][lane] = static_cast<int32_t>(agent.at<kLeaf>(e));
          } else {
            features_[0][feature++][lane] = agent.read<kLeaf>(e);
          }
        });
      });
      keys_[0][lane] = tile.word(agent.row, TW_WORD(episode_key));
      keys_[1][lane] = tile.word(agent.row, TW_WORD(episode_key) + 1);
      clocks_[lane] = tile.word(agent.row, TW_WORD(clock));
      streams_[lane] = kFirstAgent + agent.member;
    });
  }

  template <int kGroup>
  TW_FN void forward(const Call& call) {
    unroll<0, kLayers>([&](auto layer) TW_INLINE {
      constexpr int kLayer = layer, kWeight = 2 * (kGroup * kLayers + kLayer);
      constexpr int kInputs = kWidths[kGroup][kLayer], kOutputs = kWidths[kGroup][kLayer + 1];
      const Features out = features_[1 - kLayer % 2];
      dense<kInputs, kOutputs>(call.weights[kWeight], call.weights[kWeight + 1],
                               features_[kLayer % 2], out);
      if constexpr (kLayer + 1 < kLayers) activate<kActivation, kOutputs>(out);
    });
  }

  // A head that allows nothing is left as it is.
  template <int kGroup>
  TW_FN void mask(Tile& tile, int first, int lanes) {
    constexpr int kMask = kGroups[kGroup].mask_leaf;
    if constexpr (kMask >= 0) {
      each_agent<kGroup>(tile, first, lanes, [&](Agent agent, int lane) TW_INLINE {
        each_head<kGroup>([&](int, auto h) TW_INLINE {
          constexpr Head head = kHeads[h];
          constexpr int kFirst = head.first_choice;
          auto allowed = [&](int c) TW_INLINE { return agent.read<kMask>(kFirst + c); };
          bool any = false;
          short_loop<head.choices>([&](int c) TW_INLINE { any |= allowed(c); });
          short_loop<head.choices>([&](int c) TW_INLINE {
            float& logit = outputs()[kFirst + c][lane];
            logit = any & !allowed(c) ? kMaskedLogit : logit;
          });
        });
      });
    }
  }

  template <int kGroup>
  TW_PASS void sample(int exploring) {
    constexpr int kHeadCount = kGroups[kGroup].heads.size();
    block_each(kActorLanes, [=, this](int lane) TW_INLINE {
      Random random({keys_[0][lane], keys_[1][lane]}, clocks_[lane], Drawer::kPolicy,
                    streams_[lane]);
      float log_prob = 0;
      each_head<kGroup>([&](int position, auto h) TW_INLINE {
        constexpr Head head = kHeads[h];
        if constexpr (head.choices > 0) {
          const auto drawn = sample_categorical<head.choices>(outputs() + head.first_choice,
                                                              scratch(), lane, random, exploring);
          actions_[position][lane] = drawn.action;
          log_prob += drawn.log_prob;
        } else {
          float& scale = outputs()[kHeadCount + position][lane];
          scale = scale_from(scale);
          const auto drawn = sample_tanh_normal(outputs()[position][lane], scale, head.low,
                                                head.high, random, exploring);
          actions_[position][lane] = bit_cast<uint32_t>(drawn.action);
          log_prob += drawn.log_prob;
        }
      });
      log_probs_[lane] = log_prob;
    });
  }

  template <int kGroup>
  TW_PASS void scatter(Tile& tile, int first, int lanes) {
    constexpr Network network = kNetworks[kGroup];
    constexpr int kLogProb = network.log_prob_leaf, kHeadCount = kGroups[kGroup].heads.size();
    each_agent<kGroup>(tile, first, lanes, [&](Agent agent, int lane) TW_INLINE {
      short_loop<kHeadCount>([&](int h) TW_INLINE { agent.at<kGroup>(h) = actions_[h][lane]; });
      agent.at<kLogProb>(0) = bit_cast<uint32_t>(log_probs_[lane]);
      int feature = 0;
      unroll<0, kNetworks[kGroup].output_count>([&](auto i) TW_INLINE {
        constexpr int kLeaf = kNetworks[kGroup].output_leaves[i];
        short_loop<kLeaves[kLeaf].width>([&](int e) TW_INLINE {
          agent.at<kLeaf>(e) = bit_cast<uint32_t>(outputs()[feature++][lane]);
        });
      });
    });
  }

  // Gives the rules their actions. NaN anywhere in a network's outputs shows in the
  // log-probability.
  template <int kGroup>
  TW_FN static void hand_over(Tile& tile, const Call& call) {
    tile.rows([&](auto span) TW_INLINE {
      span.edit([&](Fields& row, int64_t index) TW_INLINE {
        constexpr int kCount = kGroups[kGroup].agents;
        const int bad = sum_over(kCount, [&](int agent) TW_INLINE {
          each_head<kGroup>([&](int position, auto h) TW_INLINE {
            constexpr Leaf leaf = kLeaves[kGroup];
            const uint32_t word = words(row)[leaf.first + agent * leaf.stride + position];
            set_action<kGroup, h>(row, agent, position, from_word<GivenAction<kGroup>>(word));
          });
          constexpr int kLogProb = kNetworks[kGroup].log_prob_leaf;
          const float log_prob = bit_cast<float, uint32_t>(words(row)[leaf_index<kLogProb>(agent)]);
          return log_prob != log_prob;
        });
        if (bad) refuse(row, call, index, kGroup);
      });
    });
  }

  alignas(64) float features_[2][kWidest][kActorLanes];
  uint32_t actions_[kActionWidth][kActorLanes];
  float log_probs_[kActorLanes];
  uint32_t keys_[2][kActorLanes], clocks_[kActorLanes], streams_[kActorLanes];
};

}  // namespace tw
