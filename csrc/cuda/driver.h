// The CUDA driver: one launch on the caller's stream, with no allocation and no host sync.
#pragma once

#include <cuda_runtime.h>

#include "cuda/block.h"
#include "engine/rollout.h"

namespace tw {

// TW_SHARED_BYTES is the most that a block may have on the target. `team_result` takes a little.
template <class Actor>
constexpr bool kFitsShared = sizeof(Workspace<Actor>) + 1024 <= TW_SHARED_BYTES;

// Tiles that are too large for shared memory live in a workspace, so few blocks take turns at them.
template <class Actor>
constexpr int64_t block_count(int64_t rows) {
  const int64_t limit = kFitsShared<Actor> ? INT32_MAX : 256;
  return tile_count(rows) < limit ? tile_count(rows) : limit;
}

template <class Actor>
int64_t workspace_bytes(int64_t rows) {
  return kFitsShared<Actor> ? 0 : block_count<Actor>(rows) * sizeof(Workspace<Actor>);
}

extern __shared__ __align__(64) unsigned char shared_memory[];

template <class Actor>
__global__ void __launch_bounds__(kBlockSize) run_tiles(const __grid_constant__ Call call) {
  auto* workspace = kFitsShared<Actor>
                        ? reinterpret_cast<Workspace<Actor>*>(shared_memory)
                        : static_cast<Workspace<Actor>*>(call.workspace) + blockIdx.x;
  for (int64_t tile = blockIdx.x; tile < tile_count(call.rows); tile += gridDim.x) {
    run_tile(*workspace, call, tile);
  }
}

template <class Actor>
const char* launch(const Call& call, Threads) {
  constexpr int kSharedBytes = kFitsShared<Actor> ? sizeof(Workspace<Actor>) : 0;
  cudaError_t status = cudaSuccess;
  if (kSharedBytes > 47 << 10) {
    status = cudaFuncSetAttribute(run_tiles<Actor>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  kSharedBytes);
  }
  if (status == cudaSuccess) {
    void* arguments[] = {const_cast<Call*>(&call)};
    status =
        cudaLaunchKernel(run_tiles<Actor>, dim3(block_count<Actor>(call.rows)), dim3(kBlockSize),
                         arguments, kSharedBytes, static_cast<cudaStream_t>(call.stream));
  }
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template <class Actor>
constexpr Kernel kKernel = describe_kernel(true, workspace_bytes<Actor>, launch<Actor>);

}  // namespace tw
