// Gymnasium's MountainCar-v0: accelerate to the left (0), not at all (1) or to the right (2).
#include "valley.h"

struct Rules : Valley {
  TW_FN void step() {
    drive((action - 1) * params.force);
    reward = -1;
  }
};
