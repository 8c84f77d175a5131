// How the CPU writes runs: through the cache, or round it if the batch is too large to stay there.
#pragma once

#include "cpu/block.h"
#include "cpu/stream.h"
#include "engine/runs.h"

namespace tw {

constexpr int64_t step_bytes(Range leaves) {
  int64_t bytes = 0;
  for (int l = leaves.begin; l < leaves.end; ++l) {
    bytes += int64_t{kLeaves[l].size()} * batch_bytes(kLeaves[l].type);
  }
  return bytes;
}

constexpr int64_t kStepBytes = step_bytes(kParts.root) + step_bytes(kParts.next);

template <int kBits, class T>
TW_FN void unpack_run(T* out, const void* packed, int count) {
  using Narrow = std::conditional_t<kBits == 8, uint8_t, uint16_t>;
  using Packed = std::conditional_t<kBits == 8 * sizeof(T), T,
                                    std::conditional_t<kBits == 32, int32_t, Narrow>>;
  loop(0, count, [=](int i) TW_INLINE {
    Packed value;
    memcpy(&value, static_cast<const Packed*>(packed) + i, sizeof value);
    out[i] = value;
  });
}

class Writer {
 public:
  explicit Writer(const Call& call)
      : streams_(kLanes && call.steps > 1 &&
                 call.rows * call.next.horizon > kCachedBytes / kStepBytes) {}

  // Whether it pays to collect steps first. In the cache, short writes are as fast as long ones.
  bool waits() const { return streams_; }

  // Row r's run is at `packed + r * pitch`, with kBits to the element.
  template <int kBits, class T>
  TW_FN void write(Runs<T> runs, Word* packed, int64_t pitch) const {
    for (int r = 0; r < runs.rows; ++r) {
      T* const out = runs.first + r * runs.pitch;
      if constexpr (kBits == 8 * sizeof(T)) {
        const int64_t bytes = int64_t{runs.count} * sizeof(T);
        __builtin_prefetch(out + 2 * runs.count, 1);
        stream_copy(out, packed + r * pitch, bytes);
      } else {
        unpack_run<kBits>(out, packed + r * pitch, runs.count);
      }
    }
  }

 private:
  bool streams_;
};

}  // namespace tw
