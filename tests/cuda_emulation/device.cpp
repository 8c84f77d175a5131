// A GPU made of host threads. Only barriers order them, so the thread sanitizer can find accesses
// that CUDA leaves unordered, even if this run's schedule does no harm.
#include <linux/futex.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <climits>
#include <functional>
#include <map>
#include <thread>

#include "buffer.h"
#include "cuda_runtime.h"

namespace emulation {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr unsigned kMaxBlockSize = 1024;
int allowed_shared_bytes = 48 << 10;

// Library barriers order threads across rounds and objects, which would hide races.
class Barrier {
 public:
  // `awake` counts the block's threads that wait at no barrier.
  void wait(int count, std::atomic<int>& awake) {
    const int round = round_.load(kRelaxed);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) == count - 1) {
      arrived_.store(0, kRelaxed);
      awake.fetch_add(count - 1, kRelaxed);
      round_.store(round + 1, std::memory_order_release);
      syscall(SYS_futex, &round_, FUTEX_WAKE_PRIVATE, INT_MAX);
      return;
    }
    if (awake.fetch_sub(1, kRelaxed) == 1) fail("deadlock: some threads missed a barrier");
    while (round_.load(std::memory_order_acquire) == round) {
      syscall(SYS_futex, &round_, FUTEX_WAIT_PRIVATE, round, nullptr);
    }
  }

 private:
  std::atomic<int> arrived_, round_;
};

// The threads of the resident blocks. They are kept, since sanitizers make them slow to start.
class Pool {
 public:
  explicit Pool(int size) : size_(size), awake_(size + 1) {
    // On one core barriers are cheaper. Hundreds of threads must also not starve other programs.
    setpriority(PRIO_PROCESS, 0, 19);
    cpu_set_t cores = {};
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    for (int i = 0; i < size; ++i) {
      std::thread([this, i] {
        for (;; meet()) {
          meet();
          job_(i);
        }
      }).detach();
    }
  }

  void run(int count, const std::function<void(int)>& job) {
    job_ = [&](int i) { i < count ? job(i) : void(); };
    meet();
    meet();
  }

 private:
  void meet() { barrier_.wait(size_ + 1, awake_); }

  const int size_;
  std::atomic<int> awake_;
  Barrier barrier_;
  std::function<void(int)> job_;
};

struct Block {
  Buffer shared;
  std::atomic<int> awake;
  Barrier barrier, exit;
  struct {
    std::atomic<unsigned> mask;
    Barrier barrier;
  } parts[kMaxBlockSize];  // of warps, by their first thread
  Barrier exchanging[kMaxBlockSize / 32];
  int64_t exchanged[2][kMaxBlockSize];  // in turn, so that an exchange needs one barrier
};

thread_local Position place;
thread_local Block* block;
thread_local int exchanges;
thread_local int barriers_passed;  // by the whole block

}  // namespace

const Position& position() { return place; }

void exchange(unsigned mask, int64_t own, int64_t (&all)[32]) {
  if (mask != UINT32_MAX) fail("only whole warps can exchange values here");
  int64_t* const warp = block->exchanged[exchanges++ % 2] + threadIdx.x / 32 * 32;
  warp[threadIdx.x % 32] = own;
  block->exchanging[threadIdx.x / 32].wait(32, block->awake);
  std::copy_n(warp, 32, all);
}

cudaError_t allow_shared(int bytes, int limit) {
  if (bytes > limit) return cudaErrorInvalidValue;
  allowed_shared_bytes = bytes;
  return cudaSuccess;
}

cudaError_t launch(void (*body)(const void*), const void* context, dim3 grid, dim3 size,
                   size_t shared_bytes) {
  if (grid.x == 0 || grid.x > INT_MAX || size.x == 0 || size.x > kMaxBlockSize) {
    return cudaErrorInvalidConfiguration;
  }
  if (std::cmp_greater(shared_bytes, allowed_shared_bytes)) return cudaErrorInvalidValue;
  // The thread sanitizer slows to a crawl past 256 threads.
  const unsigned at_once = size.x <= 128 ? kResidentBlocks : 1;
  static auto& pools = *new std::map<int, Pool>;
  Pool& pool = pools.try_emplace(at_once * size.x, at_once * size.x).first->second;
  for (unsigned first = 0; first < grid.x; first += at_once) {
    std::vector<Block> blocks(std::min(at_once, grid.x - first));
    for (Block& resident : blocks) {
      resident.shared = Buffer(shared_bytes);
      resident.awake = size.x;
    }
    pool.run(blocks.size() * size.x, [&](unsigned i) {
      place = {i % size.x, first + i / size.x, size, grid};
      block = &blocks[i / size.x];
      exchanges = barriers_passed = 0;
      body(context);
      block->exit.wait(size.x, block->awake);
    });
  }
  return cudaSuccess;
}

}  // namespace emulation

using emulation::block;

unsigned char (*tw::block_memory()) [] { return block->shared.as<unsigned char[]>(); }

void __syncthreads() {
  block->barrier.wait(blockDim.x, block->awake);
  ++emulation::barriers_passed;
}

void __syncwarp(unsigned mask) {
  const unsigned lane = threadIdx.x % 32;
  if (!(mask >> lane & 1)) fail("__syncwarp: the mask leaves out the calling thread");
  auto& part = block->parts[threadIdx.x - lane + std::countr_zero(mask)];
  const unsigned earlier = part.mask.exchange(mask, emulation::kRelaxed);
  if (earlier && earlier != mask) fail("__syncwarp: threads disagree on the mask");
  part.barrier.wait(std::popcount(mask), block->awake);
  emulation::barriers_passed += blockDim.x == 32 && mask == UINT32_MAX;
}

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

// One processor, so that a few tiles are enough to make blocks take turns.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return *value = 1, cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue ? "invalid argument" : "invalid configuration argument";
}
