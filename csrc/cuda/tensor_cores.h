// The reduced-precision instructions, for users who have asked torch for them (sm_80 and later).
// A host compiler gets them from the emulation's cuda_runtime.h.
#pragma once

#include "engine/base.h"

#ifdef __NVCC__
namespace tw {

// TF32 is a float32 with ten bits of mantissa.
TW_FN uint32_t round_to_tf32(float x) {
  uint32_t rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

TW_FN float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// The warp adds the product of a (16 x 8) and b (8 x 8) to c. Thread 4g + q holds these elements
// (as in CUTLASS's traits for this instruction):
// a: (g, q), (g + 8, q), (g, q + 4), (g + 8, q + 4)
// b: (q, g), (q + 4, g)
// c: (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1)
TW_FN void multiply_add_tiles(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace tw
#endif
