// WarpDrive's TagContinuous: taggers, the first agents, chase runners over a square arena.
#include "neighbours/search.h"

struct Rules : tw::Row {
  static constexpr bool kFillsObservations = true;
  static constexpr int kRunners = kAgents - kTaggers;
  static constexpr float kFullTurn = 2 * tw::kPi;

  // An agent sees the motion features of another relative to its own, and the rest as they are.
  static constexpr int kMotionFeatures = 5, kFeatures = 7;

  float features[kFeatures * kAgents];
  int present[kAgents];  // who was in the game before the last step's tags
  int catches[kTaggers];
  tw::NearestWithin<kRunners, kTaggers> nearest_tagger;
  tw::Neighbours<kAgents, kFullObservation ? 0 : kSlots> neighbours;

  TW_FN void reset() {
    const bool has_locations = tables->has_locations, has_headings = tables->has_headings;
    tw::each(kAgents, [&](int i) {
      tw::Random draw = random(i);
      const float x = draw.uniform(0, params.grid_length), y = draw.uniform(0, params.grid_length);
      const float heading = draw.integer(4) * (kFullTurn / 4);
      state.x[i] = has_locations ? tables->start_x[i] : x;
      state.y[i] = has_locations ? tables->start_y[i] : y;
      state.heading[i] = has_headings ? tables->start_heading[i] : heading;
      state.active[i] = true;
    });
  }

  TW_FN void step() {
    move();
    tag();
    const bool time_is_up = clock >= episode_length;
    const float bonus = time_is_up ? params.end_of_game_reward_for_runner : 0;
    const int runners_left = tw::sum_over(kRunners, [&](int r) {
      reward[kTaggers + r] += state.active[kTaggers + r] * bonus;
      return state.active[kTaggers + r];
    });
    tw::once([&] { terminated = time_is_up || runners_left == 0; });
  }

  TW_FN void move() {
    const auto p = params;
    tw::each(kAgents, [&](int i) TW_INLINE {
      const bool active = state.active[i], tagger = i < kTaggers;
      const float cap = p.max_speed * (tagger ? p.skill_level_tagger : p.skill_level_runner);
      const float turn = level<kTurnLevels>(action[i][1], p.min_turn, p.max_turn);
      const float push =
          level<kAccelerationLevels>(action[i][0], p.min_acceleration, p.max_acceleration);

      const float heading = within_one_turn(state.heading[i] + turn);
      const float acceleration = state.acceleration[i] + push;
      const float speed = tw::clamp(state.speed[i] + acceleration, 0.0f, cap);
      const auto [sin, cos] = tw::sincos(heading);
      const float free_x = state.x[i] + speed * cos, x = tw::clamp(free_x, 0.0f, p.grid_length);
      const float free_y = state.y[i] + speed * sin, y = tw::clamp(free_y, 0.0f, p.grid_length);
      const float for_wall = (x != free_x) | (y != free_y) ? p.edge_hit_penalty : 0;
      const float for_step = tagger ? p.step_penalty_for_tagger : p.step_reward_for_runner;

      state.x[i] = active ? x : state.x[i];
      state.y[i] = active ? y : state.y[i];
      state.heading[i] = active ? heading : 0;
      state.speed[i] = active ? speed : 0;
      state.acceleration[i] = active & (speed > 0) & (speed < cap) ? acceleration : 0;
      reward[i] = active ? for_wall + for_step : 0;
    });
  }

  TW_FN void tag() {
    const tw::Points everyone{state.x, state.y, state.active, params.grid_length};
    nearest_tagger.find(everyone.from(kTaggers), everyone,
                        params.tagging_distance * params.grid_length);

    const bool runners_exit = tables->runners_exit;
    tw::each(kTaggers, [&](int i) { catches[i] = state.tagged[i] = 0; });
    tw::scatter(kRunners, [&](int r) {
      const int i = kTaggers + r, tagger = nearest_tagger.of(r);
      state.tagged[i] = tagger != tw::kNobody;
      if (tagger == tw::kNobody) return;
      tw::fetch_add(catches[tagger], 1);
      reward[i] += params.tag_penalty_for_runner;
      state.active[i] = !runners_exit;
    });
    tw::each(kTaggers, [&](int i) { reward[i] += catches[i] * params.tag_reward_for_tagger; });
  }

  TW_FN void observe() {
    const float diagonal = 1.41421354f * params.grid_length, top_speed = params.max_speed + 1e-10f;
    tw::each(kAgents, [&](int i) {
      alive[i][0] = state.active[i];
      present[i] = state.active[i] | state.tagged[i];
      feature(0, i) = state.x[i] / diagonal;
      feature(1, i) = state.y[i] / diagonal;
      feature(2, i) = state.speed[i] / top_speed;
      feature(3, i) = state.acceleration[i] / top_speed;
      feature(4, i) = state.heading[i] / kFullTurn;
      feature(5, i) = i < kTaggers;
      feature(6, i) = present[i];
    });
    const float time = static_cast<float>(clock) / episode_length;
    kFullObservation ? observe_everyone(time) : observe_neighbours(time);
  }

  TW_FN void observe_everyone(float time) {
    tw::each(kAgents, [&](int i) {
      for (int f = 0; f < kFeatures; ++f) {
        const float own = f < kMotionFeatures ? feature(f, i) : 0;
        const bool hidden = f < kMotionFeatures && !present[i];
        for (int m = 0; m < kSlots; ++m) {
          const float before = feature(f, m), after = feature(f, m + 1);
          observation[i][f * kSlots + m] = hidden ? 0 : (m < i ? before : after) - own;
        }
      }
      observation[i][kFeatures * kSlots] = present[i] ? time : 0;
    });
  }

  TW_FN void observe_neighbours(float time) {
    neighbours.find({state.x, state.y, present, params.grid_length});
    tw::each(kAgents, [&](int i) {
      float* seen = observation[i];
      if (!present[i]) {
        for (int k = 0; k <= kFeatures * kSlots; ++k) seen[k] = 0;
        return;
      }
      float own[kFeatures] = {};
      for (int f = 0; f < kMotionFeatures; ++f) own[f] = feature(f, i);
      for (int m = 0; m < kSlots; ++m) {
        const int j = neighbours.of(i, m);
        for (int f = 0; f < kFeatures; ++f) {
          seen[f * kSlots + m] = j == tw::kNobody ? 0 : feature(f, j) - own[f];
        }
      }
      seen[kFeatures * kSlots] = time;
    });
  }

  // Each mode keeps together what it reads together.
  TW_FN float& feature(int f, int agent) {
    return features[kFullObservation ? f * kAgents + agent : agent * kFeatures + f];
  }

  // Choice 0 does nothing. The others are evenly spaced from `low` to `high`.
  template <int kLevels>
  static TW_FN float level(int choice, float low, float high) {
    const float spacing = (high - low) / tw::max(kLevels - 1, 1);
    const float value = kLevels > 1 && choice == kLevels ? high : (choice - 1) * spacing + low;
    return choice == 0 ? 0 : value;
  }

  // The same bits as fmodf, plus a turn if that is negative. Unlike fmodf, it vectorises.
  static TW_FN float within_one_turn(float angle) {
    const float rest = tw::fma(-tw::floor(angle / kFullTurn), kFullTurn, angle);
    return rest < 0 ? rest + kFullTurn : rest;
  }
};
