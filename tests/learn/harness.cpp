// Runs the passes of a CUDA source of csrc/learn on the emulated GPU, and those of the CPU
// library named by the argument, on the same made-up samples. Fails unless every bit agrees.
#include <dlfcn.h>

#include "../cuda_emulation/device.cpp"

// THE KERNEL

namespace {

constexpr int kFrames = 540 / tw::Loss::kAgents, kFirst = 7, kJobs = 2;
constexpr int kSamples = (kFirst + kFrames) * tw::Loss::kAgents;

struct Library {
  decltype(&tw::scratch_size) scratch_size;
  decltype(&tw::forward) forward;
  decltype(&tw::backward) backward;
  decltype(&tw::step) step;
};

std::vector<Buffer> results_of(Library library) {
  std::vector<Buffer> results, others;
  results.reserve(100), others.reserve(100);
  uint32_t state = 1;
  auto uniform = [&] { return ((state = state * 1664525 + 1013904223) >> 8) * 0x1p-24f; };
  auto fill = [&]<class T>(std::vector<Buffer>& owner, int size, T low, T high) {
    T* values = owner.emplace_back(size * sizeof(T)).template as<T>();
    for (int i = 0; i < size; ++i) values[i] = low + (high - low) * uniform();
    return values;
  };

  tw::Job jobs[kJobs] = {};
  for (tw::Job& job : jobs) {
    for (int t = 0; t < tw::kTensors; ++t) {
      const int size = tw::kWidths[t / 2 + 1] * (t % 2 ? 1 : tw::kWidths[t / 2]);
      job.parameters[t] = fill(results, size, -0.4f, 0.4f);
      job.exp_avg[t] = fill(results, size, -0.1f, 0.1f);
      job.exp_avg_sq[t] = fill(results, size, 0.0f, 0.1f);
    }
    job.gradient = fill(results, tw::kParametersBefore<tw::kLayers>, 0.0f, 0.0f);
    job.outputs = fill(results, kSamples * tw::kOutputs, 0.0f, 0.0f);
    job.input_gradients = fill(results, kSamples * tw::kInputs, 0.0f, 0.0f);
    job.scratch = others.emplace_back(4 * library.scratch_size(kFrames)).as<float>();
    job.totals = fill(others, tw::kMaxChunks * tw::Loss::kStatistics, 0.0f, 0.0f);
    job.inputs = fill(others, kSamples * tw::kInputs, -2.0f, 2.0f);
    for (auto values : {&job.output_gradients, &job.noise, &job.targets, &job.weights}) {
      *values = fill(others, kSamples * tw::kOutputs, -1.0f, 1.0f);
    }
    job.log_probs = fill(others, kSamples, -3.0f, 0.0f);
    job.masks = reinterpret_cast<bool*>(fill(others, kSamples * tw::kOutputs, '\0', '\2'));
    job.actions = fill(others, kSamples * tw::kOutputs, int64_t{0}, int64_t{2});
    int64_t* order = fill(others, kFirst + kFrames, int64_t{0}, int64_t{0});
    for (int i = 0; i < kFirst + kFrames; ++i) order[i] = kFirst + kFrames - 1 - i;
    job.order = order;
    job.learning_rate = 0.01f, job.max_grad_norm = 0.01f;
    job.clip_epsilon = 0.2f, job.coefficient = 0.5f;
  }

  const tw::Executor serial = {[](int64_t begin, int64_t end, int64_t, auto body, void* context) {
    return body(begin, end, context), 0;
  }};
  const tw::AdamStep adam = {0.1f, 0.001f, 1e-5f, 0.5f, 0.25f};
  for (const char* error : {library.forward(&serial, jobs, kJobs, kFirst, kFrames),
                            library.backward(&serial, jobs, kJobs, kFirst, kFrames),
                            library.step(&serial, jobs, kJobs, &adam)}) {
    if (error) fail(error);
  }
  if (!(fabsf(jobs[kJobs - 1].gradient[0]) > 0)) fail("there is no gradient");
  return results;
}

}  // namespace

int main(int, char** arguments) {
  void* cpu = dlopen(arguments[1], RTLD_NOW);
  if (!cpu) fail(dlerror());
#define FROM_CPU(name) reinterpret_cast<decltype(&tw::name)>(dlsym(cpu, #name))
  const auto expected =
      results_of({FROM_CPU(scratch_size), FROM_CPU(forward), FROM_CPU(backward), FROM_CPU(step)});
  const auto actual = results_of({tw::scratch_size, tw::forward, tw::backward, tw::step});
  for (size_t i = 0; i < actual.size(); ++i) {
    if (memcmp(actual[i].as(), expected[i].as(), actual[i].size())) {
      fail("the devices differ in result " + std::to_string(i));
    }
  }
  _Exit(0);
}
