// The passes over a batch, and the functions that Python calls. They follow the generated `Loss`.
//
// A batch is cut into chunks by its size alone. One block sums a chunk's gradient, and the chunks
// are then added in order, so the result depends on neither the threads nor the device.
#pragma once

#include "learn/losses.h"

namespace tw {

constexpr int kLeastChunk = 256;

inline int chunk_count(int64_t samples) {
  const int64_t chunks = samples / kLeastChunk;
  return chunks < 1 ? 1 : chunks < kMaxChunks ? chunks : kMaxChunks;
}

// Blocks that share the work on the parameters, each taking some rows of every layer.
constexpr int kSlices =
    kByInputSize < 64 * 256 * kPackWidth ? kByInputSize / 256 / kPackWidth + 1 : 64;

template <class F>
TW_FN void slice_grid(int slice, int rows, int columns, F f) {
  const int first = rows * slice / kSlices, end = rows * (slice + 1) / kSlices;
  block_grid(end - first, columns, [&](int row, int column) TW_INLINE { f(first + row, column); });
}

struct PackWeights {
  TW_FN void run(const Call& call, int block) {
    const Job& job = call.jobs[block / kSlices];
    unroll<0, kLayers>([&](auto layer) TW_INLINE {
      constexpr int kLayer = decltype(layer)::value;
      constexpr int kIn = kWidth<kLayer>, kOut = kWidth<kLayer + 1>;
      const float *weights = job.parameters[2 * kLayer], *biases = job.parameters[2 * kLayer + 1];
      float *forward = by_input<kLayer>(job), *backward = by_output<kLayer>(job);
      slice_grid(block % kSlices, kIn + 1, kPadded<kLayer + 1>, [&](int i, int o) TW_INLINE {
        const float* value = i < kIn ? weights + o * kIn + i : biases + o;
        forward[i * kPadded<kLayer + 1> + o] = o < kOut ? *value : 0;
      });
      slice_grid(block % kSlices, kOut, kPadded<kLayer>, [&](int o, int i) TW_INLINE {
        backward[o * kPadded<kLayer> + i] = i < kIn ? weights[o * kIn + i] : 0;
      });
    });
  }
};

class OverTiles {
 protected:
  // Runs the network on each tile of a block's chunk, and then calls f(the tile's size).
  template <class F>
  TW_FN void each_tile(const Call& call, int block, F f) {
    const Job& job = call.jobs[block / call.chunks];
    const int chunk = block % call.chunks;
    const int64_t end = call.samples * (chunk + 1) / call.chunks;
    for (int64_t first = call.samples * chunk / call.chunks; first < end; first += kTile) {
      const int size = min<int64_t>(end - first, +kTile);
      block_each(kTile, [&](int lane) TW_INLINE {
        const int64_t place = first + min(lane, size - 1),
                      turn = call.first + place / Loss::kAgents;
        const int64_t frame = job.order ? job.order[turn] : turn;
        samples_.index[lane] = frame * Loss::kAgents + place % Loss::kAgents;
        samples_.share[lane] = lane < size ? 1.0f / call.samples : 0;
      });
      network_.forward(job, [&](int lane) TW_INLINE { return samples_.index[lane]; });
      f(size);
    }
  }

  template <int kLevel>
  TW_FN void write(int size, float* to) {
    block_grid(size, kWidth<kLevel>, [&](int lane, int i) TW_INLINE {
      to[samples_.index[lane] * kWidth<kLevel> + i] = network_.at<kLevel>(lane)[i];
    });
  }

  Network network_;
  Samples samples_;
};

struct Forward : OverTiles {
  TW_FN void run(const Call& call, int block) {
    float* outputs = call.jobs[block / call.chunks].outputs;
    each_tile(call, block, [&](int size) TW_INLINE { write<kLayers>(size, outputs); });
  }
};

class Backward : OverTiles {
 public:
  TW_FN void run(const Call& call, int block) {
    const Job& job = call.jobs[block / call.chunks];
    const int chunk = block % call.chunks;
    float* gradient = partial_gradient(job, chunk);
    block_each(kByInputSize, [&](int i) TW_INLINE { gradient[i] = 0; });
    block_grid(Loss::kStatistics, kTile, [&](int s, int lane) TW_INLINE { totals_[s][lane] = 0; });
    each_tile(call, block, [&](int size) TW_INLINE {
      loss_.differentiate(job, samples_, network_, totals_);
      network_.backward(job, gradient);
      if (job.input_gradients) write<0>(size, job.input_gradients);
    });
    block_each(Loss::kStatistics, [&](int s) TW_INLINE {
      float total = 0;
      for (int lane = 0; lane < kTile; ++lane) total += totals_[s][lane];
      job.totals[chunk * Loss::kStatistics + s] += total;
    });
  }

 private:
  Loss loss_;
  Lanes totals_[Loss::kStatistics + 1];
};

struct AddChunks {
  TW_FN void run(const Call& call, int block) {
    const Job& job = call.jobs[block / kSlices];
    unroll<0, kLayers>([&](auto layer) TW_INLINE {
      constexpr int kLayer = decltype(layer)::value;
      constexpr int kIn = kWidth<kLayer>, kOut = kWidth<kLayer + 1>, kRow = kPadded<kLayer + 1>;
      float* gradient = job.gradient + kParametersBefore<kLayer>;
      slice_grid(block % kSlices, kIn + 1, kRow / kPackWidth, [&](int i, int pack) TW_INLINE {
        const int first = pack * kPackWidth, at = kByInputBefore<kLayer> + i * kRow + first;
        Pack sum = broadcast(0);
        for (int chunk = 0; chunk < call.chunks; ++chunk) {
          sum = multiply_add(pack_at(partial_gradient(job, chunk) + at), broadcast(1), sum);
        }
        unroll<0, kPackWidth>([&](int j) TW_INLINE {
          const int o = first + j;
          if (o < kOut) gradient[i < kIn ? o * kIn + i : kIn * kOut + o] = sum[j];
        });
      });
    });
  }
};

// `clip_grad_norm_`, and then a step of `torch.optim.Adam`.
class Adam {
 public:
  TW_FN void run(const Call& call, int block) {
    const Job& job = call.jobs[block];
    const AdamStep adam = call.adam;
    const float clip = min(job.max_grad_norm / (norm(job.gradient) + 1e-6f), 1.0f);
    const float size = job.learning_rate / adam.correction1;
    unroll<0, kTensors>([&](auto tensor) TW_INLINE {
      constexpr int kTensor = decltype(tensor)::value, kLayer = kTensor / 2;
      constexpr int kWeights = kWidth<kLayer> * kWidth<kLayer + 1>;
      const float* gradient = job.gradient + kParametersBefore<kLayer> + kTensor % 2 * kWeights;
      float *values = job.parameters[kTensor], *means = job.exp_avg[kTensor];
      float* squares = job.exp_avg_sq[kTensor];
      block_each(kTensor % 2 ? kWidth<kLayer + 1> : kWeights, [&](int i) TW_INLINE {
        const float slope = clip * gradient[i];
        means[i] += adam.rate1 * (slope - means[i]);
        squares[i] += adam.rate2 * (slope * slope - squares[i]);
        values[i] -= size * means[i] / (sqrt(squares[i]) / adam.correction2 + adam.epsilon);
      });
    });
  }

 private:
  static constexpr int kSums = 256;

  TW_FN float norm(const float* gradient) {
    constexpr int kSize = kParametersBefore<kLayers>;
    block_each(kSums, [&](int i) TW_INLINE { sums_[i] = 0; });
    for (int first = 0; first < kSize; first += kSums) {
      block_each(min(kSize - first, +kSums),
                 [&](int i) TW_INLINE { sums_[i] += square(gradient[first + i]); });
    }
    float total = 0;
    for (int i = 0; i < kSums; ++i) total += sums_[i];
    return sqrt(total);
  }

  float sums_[kSums];
};

// Calls f(call, jobs) for as many jobs at a time as a call holds, until it returns an error.
template <class F>
const char* in_calls(const Job* jobs, int count, int64_t first, int64_t frames, F f) {
  Call call = {};
  call.first = first, call.samples = frames * Loss::kAgents;
  call.chunks = chunk_count(call.samples);
  for (int done = 0; done < count; done += kMaxJobs) {
    const int size = count - done < kMaxJobs ? count - done : kMaxJobs;
    memcpy(call.jobs, jobs + done, size * sizeof(Job));
    if (const char* error = f(call, size)) return error;
  }
  return nullptr;
}

#pragma GCC visibility push(default)
extern "C" {

// The floats of scratch that a job needs for gradients over so many frames, or with 0 for none.
int64_t scratch_size(int64_t frames) {
  return kPackedSize + (frames ? int64_t{kByInputSize} * chunk_count(frames * Loss::kAgents) : 0);
}

const char* forward(const Executor* on, const Job* jobs, int count, int64_t first, int64_t frames) {
  return in_calls(jobs, count, first, frames, [&](const Call& call, int size) {
    const char* error = launch<PackWeights>(*on, call, size * kSlices);
    return error ? error : launch<Forward>(*on, call, size * call.chunks);
  });
}

const char* backward(const Executor* on, const Job* jobs, int count, int64_t first,
                     int64_t frames) {
  return in_calls(jobs, count, first, frames, [&](const Call& call, int size) {
    const char* error = launch<PackWeights>(*on, call, size * kSlices);
    error = error ? error : launch<Backward>(*on, call, size * call.chunks);
    return error ? error : launch<AddChunks>(*on, call, size * kSlices);
  });
}

const char* step(const Executor* on, const Job* jobs, int count, const AdamStep* adam) {
  return in_calls(jobs, count, 0, 0, [&](Call& call, int size) {
    call.adam = *adam;
    return launch<Adam>(*on, call, size);
  });
}
}
#pragma GCC visibility pop

}  // namespace tw
