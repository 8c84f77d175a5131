// Gymnasium's Pendulum-v1: swing a rod upright with a weak motor. Theta is 0 at the top.
struct Rules : tw::Row {
  TW_FN void reset() {
    tw::Random draw = random();
    state.theta = draw.uniform(-tw::kPi, tw::kPi);
    state.theta_dot = draw.uniform(-1, 1);
  }

  TW_FN void step() {
    const auto& p = params;
    const float torque = tw::clamp(action[0], -p.max_torque, p.max_torque);
    reward = -(tw::square(tw::wrap_angle(state.theta)) + 0.1f * tw::square(state.theta_dot) +
               0.001f * tw::square(torque));

    const float acceleration =
        3 * p.g / (2 * p.l) * tw::sin(state.theta) + 3 / (p.m * tw::square(p.l)) * torque;
    state.theta_dot = tw::clamp(state.theta_dot + acceleration * p.dt, -p.max_speed, p.max_speed);
    // Left to grow, a float32 angle would lose precision in long episodes.
    state.theta = tw::wrap_angle(state.theta + state.theta_dot * p.dt);
  }

  TW_FN void observe() {
    const auto [sin, cos] = tw::sincos(state.theta);
    observation[0] = cos;
    observation[1] = sin;
    observation[2] = state.theta_dot;
  }
};
