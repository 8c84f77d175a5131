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

struct RowCopy {
  const char* from;
  char* to;
  int64_t bytes, stride;

  template <int64_t kBytes = 0>
  void run_sized(int64_t begin, int64_t end) const {
    const auto [source, target, size, step] = *this;
    for (int64_t row = begin; row < end; ++row) {
      memcpy(target + row * step, source + row * size, kBytes ? kBytes : size);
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

// batch[i][:, step] = values[i]. Fails, having done nothing, unless each is a plain copy.
inline void store_step(Tensors values, Tensors batch, int64_t step) {
  require(values.size() == batch.size() && !batch.empty() && batch[0].dim() >= 2, "no batch");
  const int64_t rows = batch[0].size(0);
  std::vector<RowCopy> copies;
  copies.reserve(values.size());
  int64_t row_bytes = 1;
  for (size_t i = 0; i < values.size(); ++i) {
    const Tensor &from = values[i], &to = batch[i];
    const auto shape = from.sizes(), whole = to.sizes();
    const bool fits = !shape.empty() && whole.size() == shape.size() + 1 && shape[0] == rows &&
                      whole[0] == rows && step >= 0 && step < whole[1] &&
                      shape.slice(1).equals(whole.slice(2));
    require(fits && rows > 0 && from.is_cpu() && to.is_cpu() && from.is_contiguous() &&
                to.is_contiguous() && from.scalar_type() == to.scalar_type(),
            "a value does not fit the batch");
    const int64_t bytes = from.numel() / rows * from.element_size();
    copies.push_back({static_cast<const char*>(from.data_ptr()),
                      static_cast<char*>(to.data_ptr()) + step * bytes, bytes, whole[1] * bytes});
    row_bytes += bytes + 64;
  }
  in_parallel(rows, (128 << 10) / row_bytes + 1, [&](int64_t begin, int64_t end) {
    for (const RowCopy& copy : copies) copy.run(begin, end);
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
    for (int64_t t = 0; t < steps;) {
      const auto* end = static_cast<const uint8_t*>(memchr(ended + t, 1, steps - t));
      const int64_t stop = end ? end - ended + 1 : steps;
      std::fill(out + row * steps + t, out + row * steps + stop, int64_t{open[row]});
      if (end) open[row] = next[stop - 1]++;
      t = stop;
    }
  });
}

}  // namespace tw
