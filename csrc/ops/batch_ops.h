// CPU ops on `[rows, steps, ...]` batches, where torch's own would cost more than the stepping.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/env_ops.h"

namespace tw {

template <class F>
void in_parallel(int64_t count, int64_t grain, F body) {
  auto call = [](int64_t begin, int64_t end, void* f) { (*static_cast<F*>(f))(begin, end); };
  torch_threads().parallel_for(count, grain, call, &body);
}

// Copies several steps of one tensor into a batch, a row at a time.
struct StepCopy {
  std::vector<const char*> steps;
  char* to;
  int64_t bytes, stride;

  template <int64_t kBytes = 0>
  void run_sized(int64_t begin, int64_t end) const {
    const char* const* const from = steps.data();
    const int64_t size = kBytes ? kBytes : bytes, count = std::ssize(steps);
    for (int64_t row = begin; row < end; ++row) {
      char* const out = to + row * stride;
      __builtin_prefetch(out + 8 * stride);
      for (int64_t t = 0; t < count; ++t) memcpy(out + t * size, from[t] + row * size, size);
    }
  }

  void run(int64_t begin, int64_t end) const {
    switch (bytes) {
      case 1:
        return run_sized<1>(begin, end);
      case 4:
        return run_sized<4>(begin, end);
      case 8:
        return run_sized<8>(begin, end);
      case 12:
        return run_sized<12>(begin, end);
      case 16:
        return run_sized<16>(begin, end);
      default:
        return run_sized(begin, end);
    }
  }
};

// batch[i][:, first + t] = values[t * len(batch) + i]. Fails, having done nothing, unless each is
// a plain copy.
inline void store_steps(Tensors values, Tensors batch, int64_t first) {
  require(!batch.empty() && values.size() % batch.size() == 0, "the values are no whole steps");
  const int64_t steps = values.size() / batch.size(), rows = batch[0].dim() ? batch[0].size(0) : 0;
  std::vector<StepCopy> copies;
  int64_t row_bytes = 1;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Tensor& to = batch[i];
    const auto whole = to.sizes();
    require(whole.size() >= 2 && whole[0] == rows && first >= 0 && first <= whole[1] - steps &&
                to.numel() > 0,
            "the steps do not fit the batch");
    const ScalarType type = to.scalar_type();
    const int64_t size = to.numel() / whole[1], bytes = size / rows * to.element_size();
    StepCopy copy{
        {}, data<char>(to, type, to.numel(), -1) + first * bytes, bytes, whole[1] * bytes};
    for (size_t v = i; v < values.size(); v += batch.size()) {
      const auto shape = values[v].sizes();
      require(!shape.empty() && shape.slice(1).equals(whole.slice(2)), "a value has another shape");
      copy.steps.push_back(data<const char>(values[v], type, size, -1));
    }
    copies.push_back(std::move(copy));
    row_bytes += steps * bytes;
  }
  in_parallel(rows, (128 << 10) / row_bytes + 1, [&](int64_t begin, int64_t end) {
    for (const StepCopy& copy : copies) copy.run(begin, end);
  });
}

// Numbers trajectories as TorchRL's collector does: at each step, the rows that finished take the
// next free ids in row order. Fills `ids`, and advances `current` (by row) and `next_free`.
inline void number_trajectories(Tensor done, Tensor ids, Tensor current, Tensor next_free) {
  const int64_t rows = current.numel(), steps = ids.numel() / std::max<int64_t>(rows, 1);
  const auto* flags = data<const uint8_t>(done, ScalarType::Bool, rows * steps, -1);
  auto* out = data<int64_t>(ids, ScalarType::Long, rows * steps, -1);
  auto* open = data<int64_t>(current, ScalarType::Long, rows, -1);
  auto* free = data<int64_t>(next_free, ScalarType::Long, 1, -1);

  // Each block of rows counts its endings by step, which tells every block where its ids begin.
  const int64_t blocks =
      std::clamp<int64_t>(std::min(rows, rows * steps >> 15), 1, torch_threads().count);
  const int64_t pitch = steps + 16;  // keeps blocks off each other's cache lines
  std::vector<int64_t> next_ids(blocks * pitch);
  auto each_row = [&](auto visit) {
    in_parallel(blocks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t b = begin; b < end; ++b) {
        for (int64_t row = rows * b / blocks; row < rows * (b + 1) / blocks; ++row) {
          visit(row, flags + row * steps, &next_ids[b * pitch]);
        }
      }
    });
  };
  each_row([steps](int64_t, const uint8_t* __restrict ended, int64_t* __restrict counts) {
    for (int64_t t = 0; t < steps; ++t) counts[t] += ended[t];
  });
  for (int64_t t = 0; t < steps; ++t) {
    for (int64_t b = 0; b < blocks; ++b) {
      const int64_t count = std::exchange(next_ids[b * pitch + t], *free);
      *free += count;
    }
  }
  each_row([=](int64_t row, const uint8_t* ended, int64_t* next) {
    int64_t id = open[row];
    int64_t* const own = out + row * steps;
    if (!memchr(ended, 1, steps)) return std::fill(own, own + steps, id);
    for (int64_t t = 0, count = steps; t < count; ++t) {  // no branch: endings cannot be predicted
      const int64_t ends = ended[t], fresh = next[t];
      own[t] = id;
      id = ends ? fresh : id;
      next[t] = fresh + ends;
    }
    open[row] = id;
  });
}

}  // namespace tw
