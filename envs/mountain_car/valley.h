// What both mountain cars share: a car that must rock to and fro to climb out of a valley.
#pragma once

struct Valley : tw::Row {
  TW_FN void reset() { state.position = random().uniform(-0.6f, -0.4f); }

  TW_FN void drive(float thrust) {
    const auto& p = params;
    const float acceleration = thrust - p.gravity * tw::cos(3 * state.position);
    const float velocity = tw::clamp(state.velocity + acceleration, -p.max_speed, p.max_speed);
    state.position = tw::clamp(state.position + velocity, p.min_position, p.max_position);

    const bool hit_wall = (state.position == p.min_position) & (velocity < 0);
    state.velocity = hit_wall ? 0 : velocity;
    terminated = (state.position >= p.goal_position) & (state.velocity >= p.goal_velocity);
  }

  TW_FN void observe() {
    observation[0] = state.position;
    observation[1] = state.velocity;
  }
};
