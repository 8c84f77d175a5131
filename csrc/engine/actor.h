// An MLP policy inside the rollout loop, with one network for each group. It follows generated
// constants: `kNetworks`, `kLayerShapes`, `kInputLeaves` and others, and the driver's `Layers`.
#pragma once

#include "engine/rollout.h"
#include "engine/sampling.h"

namespace tw {

class Actor {
 public:
  TW_FN void begin(const Call& call) { layers_.load(call); }

  TW_FN void choose(Tile& tile, const Call& call) {
    unroll<0, kGroupCount>([&](auto g) TW_INLINE {
      constexpr int kGroup = g;
      if constexpr (kNetworks[kGroup].layers.size() > 0) {
        run_network<kGroup>(tile, call);
      } else {
        draw_uniform<kGroup, kGroup + 1>(tile);
      }
    });
  }

 private:
  static constexpr bool kByMember = Tile::kRowPitch == 1;
  static_assert(!kByMember || kTileRows == kActorLanes);

  // One member of a group, in its row.
  struct Agent {
    decltype(std::declval<Tile>().row(0)) row;
    int member;

    template <int kLeaf>
    TW_FN Stored<kLeaf> read(int element) const {
      return leaf_value<kLeaf>(row, leaf_index<kLeaf>(member, element));
    }

    template <int kLeaf>
    TW_FN Word& word(int element) const {
      return row[leaf_index<kLeaf>(member, element)];
    }
  };

  // Lanes take one member of the group at a time. Teams count its members through their rows.
  template <int kGroup, class F>
  TW_FN static void each_agent(Tile& tile, int first, int lanes, F f) {
    constexpr int kCount = kGroups[kGroup].agents;
    const auto first_row = tile.row(0);
    block_each(kByMember ? kActorLanes : lanes, [&](int lane) TW_INLINE {
      const int row = kByMember ? lane : (first + lane) / kCount;
      const int member = kCount == 1 ? 0
                         : kByMember ? first / kActorLanes
                                     : (first + lane) % kCount;
      f(Agent{{first_row.first + row * Tile::kRowPitch}, member}, lane);
    });
  }

  template <int kGroup>
  TW_FN void run_network(Tile& tile, const Call& call) {
    constexpr int kCount = kGroups[kGroup].agents;
    block_barrier();
    const int agents = (kByMember ? kTileRows : tile.size()) * kCount;
    for (int first = 0; first < agents; first += kActorLanes) {
      const int lanes = kByMember ? kActorLanes : min(agents - first, int{kActorLanes});
      gather<kGroup>(tile, first, lanes);
      forward<kGroup>(call);
      mask<kGroup>(tile, first, lanes);
      sample<kGroup>(call.source == ActionSource::kSampledActor);
      scatter<kGroup>(tile, first, lanes);
    }
    hand_over<kGroup>(tile, call);
  }

  // Layers alternate between the two buffers, so that the last one writes to `outputs`.
  TW_FN Features before(int layers_left) { return features_[layers_left % 2]; }
  TW_FN Features outputs() { return before(0); }
  TW_FN Features scratch() { return before(1); }

  template <int kGroup>
  TW_PASS void gather(Tile& tile, int first, int lanes) {
    constexpr Range inputs = kNetworks[kGroup].inputs;
    constexpr int kFirstAgent = kGroups[kGroup].first_agent;
    constexpr int kLayers = kNetworks[kGroup].layers.size();
    if (lanes < kActorLanes) {  // spare lanes are computed too, so they must hold ordinary numbers
      constexpr int kInputs = kLayerShapes[kNetworks[kGroup].layers.begin].inputs;
      block_grid(kInputs, kActorLanes,
                 [&](int f, int lane) TW_INLINE { before(kLayers)[f][lane] = 0; });
      block_each(kActorLanes, [&](int lane) TW_INLINE {
        keys_[0][lane] = keys_[1][lane] = clocks_[lane] = streams_[lane] = 0;
      });
    }
    each_agent<kGroup>(tile, first, lanes, [&](Agent agent, int lane) TW_INLINE {
      int feature = 0;
      unroll<inputs.begin, inputs.end>([&](auto i) TW_INLINE {
        constexpr int kLeaf = kInputLeaves[i];
        constexpr Leaf leaf = kLeaves[kLeaf];
        short_loop<leaf.width>(
            [&](int e) TW_INLINE { before(kLayers)[feature++][lane] = agent.read<kLeaf>(e); });
      });
      keys_[0][lane] = agent.row[at::episode_key];
      keys_[1][lane] = agent.row[at::episode_key + 1];
      clocks_[lane] = agent.row[at::clock];
      streams_[lane] = kFirstAgent + agent.member;
    });
  }

  template <int kGroup>
  TW_FN void forward(const Call& call) {
    constexpr int kBegin = kNetworks[kGroup].layers.begin, kEnd = kNetworks[kGroup].layers.end;
    unroll<kBegin, kEnd>([&](auto layer) TW_INLINE {
      layers_.apply<Layer<layer>>(call, before(kEnd - layer), before(kEnd - layer - 1));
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
      short_loop<kHeadCount>([&](int h) TW_INLINE { agent.word<kGroup>(h) = actions_[h][lane]; });
      agent.word<kLogProb>(0) = bit_cast<uint32_t>(log_probs_[lane]);
      int feature = 0;
      unroll<0, kNetworks[kGroup].output_count>([&](auto i) TW_INLINE {
        constexpr int kLeaf = kNetworks[kGroup].output_leaves[i];
        short_loop<kLeaves[kLeaf].width>([&](int e) TW_INLINE {
          agent.word<kLeaf>(e) = bit_cast<uint32_t>(outputs()[feature++][lane]);
        });
      });
    });
  }

  // Gives the rules their actions. NaN anywhere in a network's outputs shows in the
  // log-probability.
  template <int kGroup>
  TW_FN static void hand_over(Tile& tile, const Call& call) {
    tile.rows([&](auto span) TW_INLINE {
      span.edit([&](auto row, int64_t index) TW_INLINE {
        constexpr int kCount = kGroups[kGroup].agents;
        const int bad = sum_over(kCount, [&](int agent) TW_INLINE {
          each_head<kGroup>([&](int position, auto h) TW_INLINE {
            const int index = leaf_index<kGroup>(agent, position);
            set_action<kGroup, h>(row, agent, position, leaf_value<kGroup>(row, index));
          });
          constexpr int kLogProb = kNetworks[kGroup].log_prob_leaf;
          const float log_prob = leaf_value<kLogProb>(row, leaf_index<kLogProb>(agent, 0));
          return log_prob != log_prob;
        });
        if (bad) refuse(row, call, index, kGroup);
      });
    });
  }

  alignas(64) float features_[2][kWidest][kFeaturePitch];
  Layers layers_;
  uint32_t actions_[kActionWidth][kActorLanes];
  float log_probs_[kActorLanes];
  uint32_t keys_[2][kActorLanes], clocks_[kActorLanes], streams_[kActorLanes];
};

}  // namespace tw
