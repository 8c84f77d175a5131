// Gymnasium's CartPole-v1: balance a pole by pushing its cart left (0) or right (1).
struct Rules : tw::Row {
  TW_FN void reset() {
    tw::Random draw = random();
    state.x = draw.uniform(-0.05f, 0.05f);
    state.x_dot = draw.uniform(-0.05f, 0.05f);
    state.theta = draw.uniform(-0.05f, 0.05f);
    state.theta_dot = draw.uniform(-0.05f, 0.05f);
  }

  TW_FN void step() {
    const auto& p = params;
    const auto [sin, cos] = tw::sincos(state.theta);
    const float force = action == 1 ? p.force_mag : -p.force_mag;
    const float per_mass = 1 / (p.masscart + p.masspole), pole_share = p.masspole * per_mass;

    const float push = force * per_mass + pole_share * p.length * tw::square(state.theta_dot) * sin;
    const float theta_acceleration =
        (p.gravity * sin - push * cos) / (p.length * (4.0f / 3 - pole_share * tw::square(cos)));
    const float x_acceleration = push - pole_share * p.length * theta_acceleration * cos;

    state.x += p.tau * state.x_dot;
    state.x_dot += p.tau * x_acceleration;
    state.theta += p.tau * state.theta_dot;
    state.theta_dot += p.tau * theta_acceleration;

    terminated =
        (tw::abs(state.x) > p.x_threshold) | (tw::abs(state.theta) > p.theta_threshold_radians);
    reward = kSuttonBartoReward ? -terminated : 1;
  }

  TW_FN void observe() {
    observation[0] = state.x;
    observation[1] = state.x_dot;
    observation[2] = state.theta;
    observation[3] = state.theta_dot;
  }
};
