// Gymnasium's Acrobot-v1: swing the tip of two hanging links up with a motor between them.
// Theta1 is 0 when the first link hangs down, and theta2 when the second is in line with it.
struct Rules : tw::Row {
  using State = tw::State;

  TW_FN void reset() {
    tw::Random draw = random();
    state.theta1 = draw.uniform(-0.1f, 0.1f);
    state.theta2 = draw.uniform(-0.1f, 0.1f);
    state.theta1_dot = draw.uniform(-0.1f, 0.1f);
    state.theta2_dot = draw.uniform(-0.1f, 0.1f);
  }

  TW_FN void step() {
    const auto& p = params;
    const float torque = (action - 1) + random().uniform(-p.torque_noise_max, p.torque_noise_max);

    // One step of fourth-order Runge-Kutta.
    const State k1 = rate(state, torque);
    const State k2 = rate(add(state, p.dt / 2, k1), torque);
    const State k3 = rate(add(state, p.dt / 2, k2), torque);
    const State k4 = rate(add(state, p.dt, k3), torque);
    const State next = add(state, p.dt / 6, add(add(add(k1, 2, k2), 2, k3), 1, k4));

    state.theta1 = tw::wrap_angle(next.theta1);
    state.theta2 = tw::wrap_angle(next.theta2);
    state.theta1_dot = tw::clamp(next.theta1_dot, -p.MAX_VEL_1, p.MAX_VEL_1);
    state.theta2_dot = tw::clamp(next.theta2_dot, -p.MAX_VEL_2, p.MAX_VEL_2);

    const float tip_height = -tw::cos(state.theta1) - tw::cos(state.theta1 + state.theta2);
    terminated = tip_height > 1;
    reward = terminated - 1;
  }

  TW_FN void observe() {
    const auto first = tw::sincos(state.theta1), second = tw::sincos(state.theta2);
    observation[0] = first.cos;
    observation[1] = first.sin;
    observation[2] = second.cos;
    observation[3] = second.sin;
    observation[4] = state.theta1_dot;
    observation[5] = state.theta2_dot;
  }

  // The time derivative of a state: inertia * acceleration = torque, for two joints.
  TW_FN State rate(const State& s, float motor) const {
    const auto& p = params;
    const float m1 = p.LINK_MASS_1, m2 = p.LINK_MASS_2, l1 = p.LINK_LENGTH_1;
    const float c1 = p.LINK_COM_POS_1, c2 = p.LINK_COM_POS_2;
    const auto [sin2, cos2] = tw::sincos(s.theta2);

    const float coupling = m2 * l1 * c2;
    const float inertia22 = m2 * c2 * c2 + p.LINK_MOI;
    const float inertia12 = inertia22 + coupling * cos2;
    const float inertia11 = m1 * c1 * c1 + m2 * l1 * l1 + p.LINK_MOI + inertia12 + coupling * cos2;

    const float weight2 = m2 * c2 * p.g * tw::sin(s.theta1 + s.theta2);
    const float weight1 = (m1 * c1 + m2 * l1) * p.g * tw::sin(s.theta1) + weight2;
    const float torque1 =
        coupling * sin2 * s.theta2_dot * (s.theta2_dot + 2 * s.theta1_dot) - weight1;
    const float torque2 = motor - coupling * sin2 * tw::square(s.theta1_dot) - weight2;

    const float inverse = 1 / (inertia11 * inertia22 - tw::square(inertia12));
    return {s.theta1_dot, s.theta2_dot, (inertia22 * torque1 - inertia12 * torque2) * inverse,
            (inertia11 * torque2 - inertia12 * torque1) * inverse};
  }

  // a + scale * b
  static TW_FN State add(const State& a, float scale, const State& b) {
    return {tw::fma(scale, b.theta1, a.theta1), tw::fma(scale, b.theta2, a.theta2),
            tw::fma(scale, b.theta1_dot, a.theta1_dot), tw::fma(scale, b.theta2_dot, a.theta2_dot)};
  }
};
