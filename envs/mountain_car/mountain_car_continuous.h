// Gymnasium's MountainCarContinuous-v0: reach the goal on as little fuel as possible.
#include "valley.h"

struct Rules : Valley {
  TW_FN void step() {
    drive(tw::clamp(action[0], -1.0f, 1.0f) * params.power);
    // The engine has a limit, but all that was asked of it is paid for.
    reward = 100 * terminated - 0.1f * tw::square(action[0]);
  }
};
