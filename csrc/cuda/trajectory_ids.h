// Numbers the trajectories of a batch on the GPU, in three launches and with no host sync: note
// who ended at each step, scan the counts, and write the ids. It is a library of its own.
#pragma once

#include <cuda_runtime.h>

#include "engine/call.h"
#include "engine/math.h"

namespace tw {

constexpr int kWarp = 32, kBlock = 128;
constexpr uint32_t kWholeWarp = UINT32_MAX;

// Enough counts that making them fills the device, and few enough for one block to scan.
constexpr int64_t kMostCounts = 1 << 17;

// One step of a group of 32 rows.
struct alignas(8) Endings {
  uint32_t rows;     // a bit for each
  uint32_t earlier;  // how many ended at this step in the section's earlier groups
};

// Ids go by step and then by row. Groups are counted in sections, each by one thread for a step.
struct Plan : Numbering {
  int64_t groups, groups_per_section, sections;

  explicit Plan(const Numbering& numbering) : Numbering(numbering) {
    groups = (rows + kWarp - 1) / kWarp;
    const int64_t most = steps < kMostCounts ? kMostCounts / steps : 1;
    groups_per_section = (groups + most - 1) / most;
    sections = (groups + groups_per_section - 1) / groups_per_section;
  }

  // `[steps, sections]`: counts, which the scan turns into each one's first id.
  TW_FN int64_t* counts() const { return static_cast<int64_t*>(workspace); }
  // `[groups, steps]`
  TW_FN Endings* endings() const { return reinterpret_cast<Endings*>(counts() + steps * sections); }
  TW_FN int rows_of(int64_t group) const { return min<int64_t>(rows - group * kWarp, int{kWarp}); }
};

TW_FN int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void note_endings(const Plan plan) {
  const int64_t section = thread_index() / plan.steps, step = thread_index() % plan.steps;
  if (section >= plan.sections) return;
  const int64_t first = section * plan.groups_per_section;
  uint32_t count = 0;
  for (int64_t group = first; group < min(first + plan.groups_per_section, plan.groups); ++group) {
    const uint8_t* done = plan.done + group * kWarp * plan.steps + step;
    const int rows = plan.rows_of(group);
    uint32_t ended = 0;
    unroll<0, kWarp>([&](int r) { ended |= uint32_t{r < rows && done[r * plan.steps]} << r; });
    plan.endings()[group * plan.steps + step] = {ended, count};
    count += __popc(ended);
  }
  plan.counts()[step * plan.sections + section] = count;
}

// The sum over this thread and those before it in its warp.
TW_FN int64_t running_sum(int64_t value) {
  const int lane = threadIdx.x % kWarp;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int64_t earlier = __shfl_sync(kWholeWarp, value, max(lane - distance, 0));
    value += lane >= distance ? earlier : 0;
  }
  return value;
}

extern __shared__ __align__(64) unsigned char shared_memory[];

// One block. Each warp sums its slice of the counts, learns what came before, and scans the slice.
__global__ void __launch_bounds__(1024) scan_counts(const Plan plan) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int64_t size = plan.steps * plan.sections, slice = (size + warps - 1) / warps;
  const int64_t begin = warp * slice, end = min(begin + slice, size);
  int64_t* const counts = plan.counts();
  int64_t* const slice_sums = reinterpret_cast<int64_t*>(shared_memory);

  int64_t sum = 0, id = *plan.next_free;
  for (int64_t i = begin + lane; i < end; i += kWarp) sum += counts[i];
  sum = running_sum(sum);
  if (lane == kWarp - 1) slice_sums[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) id += slice_sums[earlier];

  for (int64_t i = begin + lane; i - lane < end; i += kWarp) {
    const int64_t count = i < end ? counts[i] : 0, through = running_sum(count);
    if (i < end) counts[i] = id + through - count;
    id += __shfl_sync(kWholeWarp, through, kWarp - 1);
  }
  if (threadIdx.x == blockDim.x - 1) *plan.next_free = id;
}

// A warp takes a group, with a step for each thread, so that it writes a row's ids in one run.
__global__ void write_ids(const Plan plan) {
  constexpr int kChunks = 4;  // of 32 steps, for runs of 1 KiB
  const int lane = threadIdx.x % kWarp;
  const int64_t group = thread_index() / kWarp, section = group / plan.groups_per_section;
  if (group >= plan.groups) return;
  const int rows = plan.rows_of(group);
  int64_t* const current = plan.current + group * kWarp;
  int64_t open = lane < rows ? current[lane] : 0;  // of the row with this thread's number

  for (int64_t first = 0; first < plan.steps; first += kChunks * kWarp) {
    uint32_t ended[kChunks] = {};
    int64_t fresh[kChunks] = {};  // the next id to give at this thread's step
    unroll<0, kChunks>([&](int c) {
      const int64_t step = first + c * kWarp + lane;
      if (step >= plan.steps) return;
      const Endings endings = plan.endings()[group * plan.steps + step];
      ended[c] = endings.rows;
      fresh[c] = plan.counts()[step * plan.sections + section] + endings.earlier;
    });
    for (int r = 0; r < rows; ++r) {
      int64_t id = __shfl_sync(kWholeWarp, open, r);
      unroll<0, kChunks>([&](int c) {
        const int64_t step = first + c * kWarp + lane;
        if (step - lane >= plan.steps) return;
        const auto id_after = [&](uint32_t steps) {
          const int64_t given = __shfl_sync(kWholeWarp, fresh[c], 31 - __clz(steps | 1));
          return steps ? given : id;
        };
        const uint32_t steps = __ballot_sync(kWholeWarp, ended[c] >> r & 1);
        const int64_t own = id_after(steps & ((1u << lane) - 1));
        if (step < plan.steps) plan.ids[(group * kWarp + r) * plan.steps + step] = own;
        id = id_after(steps);
        fresh[c] += ended[c] >> r & 1;
      });
      if (lane == r) open = id;
    }
  }
  if (lane < rows) current[lane] = open;
}

inline int64_t workspace_bytes(const Numbering& numbering) {
  const Plan plan(numbering);
  return plan.steps * (plan.sections * sizeof(int64_t) + plan.groups * sizeof(Endings));
}

inline const char* launch(const Numbering& numbering) {
  Plan plan(numbering);
  void* arguments[] = {&plan};
  cudaError_t status = cudaSuccess;
  const auto run = [&](auto kernel, int64_t threads, int block, int shared_bytes) {
    if (status != cudaSuccess) return;
    status = cudaLaunchKernel(kernel, dim3((threads + block - 1) / block), dim3(block), arguments,
                              shared_bytes, static_cast<cudaStream_t>(plan.stream));
  };
  const int64_t counts = plan.steps * plan.sections;
  const int scanners = counts > 4096 ? 1024 : kBlock;
  run(note_endings, counts, kBlock, 0);
  run(scan_counts, scanners, scanners, scanners / kWarp * sizeof(int64_t));
  run(write_ids, plan.groups * kWarp, kBlock, 0);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace tw

extern "C" __attribute__((visibility("default"))) const tw::Numberer* tw_numberer() {
  static constexpr tw::Numberer kNumberer = {tw::workspace_bytes, tw::launch};
  return &kNumberer;
}
