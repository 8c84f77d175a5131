// Makes the same calls to a CPU kernel and to an emulated CUDA kernel, and compares every byte.
// Arguments: the two libraries, and the number of rows. The inputs are files in the current folder.
// Given only the CUDA library, it prints that kernel's geometry.
#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "device.cpp"
#include "engine/call.h"

namespace {

using tw::Kernel, tw::Range, tw::ActionSource, tw::Type;

enum Rows { kAll, kMasked, kOneBadAction };

struct Scenario {
  const char* name;
  bool restart = false;
  int first_step = 0, steps = 0, resets = 0;
  ActionSource source = ActionSource::kGiven;
  Rows rows = kAll;
  bool pool = false;
  bool records_root = false, records_next = true;
  bool samples = false;  // reports actions instead of the view
};

// Each goes on from the state that the last one left. Some rows have episodes of two steps. The
// lengths of rollouts give runs of each alignment.
// clang-format off
constexpr Scenario kScenarios[] = {
    {.name = "reset", .restart = true},
    {.name = "sample", .source = ActionSource::kUniform, .samples = true},
    {.name = "step", .steps = 1},
    {.name = "masked step", .steps = 1, .rows = kMasked},
    {.name = "observe"},
    {.name = "bad action", .steps = 1, .resets = 1, .rows = kOneBadAction},
    {.name = "masked reset from a pool", .restart = true, .rows = kMasked, .pool = true},
    {.name = "random rollout", .steps = 12, .resets = 11, .source = ActionSource::kUniform, .records_root = true},
    {.name = "given rollout with a pool", .first_step = 2, .steps = 3, .resets = 3, .pool = true, .records_root = true},
    {.name = "rollout with no batch", .steps = 2, .source = ActionSource::kUniform, .records_next = false},
    {.name = "step with auto-reset", .steps = 1, .resets = 1},
    {.name = "sampled actor", .steps = 9, .resets = 8, .source = ActionSource::kSampledActor, .records_root = true},
    {.name = "greedy actor", .steps = 1, .resets = 1, .source = ActionSource::kGreedyActor, .records_root = true},
};
// clang-format on

Buffer read_file(const std::string& path) {
  struct stat status;
  FILE* file = fopen(path.c_str(), "rb");
  if (!file || fstat(fileno(file), &status)) fail("cannot open " + path);
  Buffer buffer(status.st_size);
  if (fread(buffer.as(), 1, buffer.size(), file) != buffer.size()) fail("cannot read " + path);
  fclose(file);
  return buffer;
}

void* find(const char* path, const char* name) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) fail(dlerror());
  return symbol;
}

const Kernel& load(const char* path) {
  return *reinterpret_cast<const Kernel* (*)()>(find(path, "tw_kernel"))();
}

struct Inputs {
  int64_t rows;
  Buffer tables = read_file("tables"), pool = read_file("pool");
  std::vector<Buffer> weights = {}, actions = {};
  Buffer mask = Buffer();
};

// One call, with all that it wrote.
class Run {
 public:
  Buffer store;
  std::vector<Buffer> root, next, last;  // by leaf
  int64_t fault = 0;

  Run(const Kernel& kernel, const Scenario& scenario, const Inputs& inputs, const Buffer& start)
      : store(start), kernel_(kernel) {
    const Buffer workspace(kernel.workspace_bytes(inputs.rows));
    call_.store = store.as<uint32_t>();
    call_.rows = inputs.rows;
    call_.tables = inputs.tables.as();
    call_.pool = scenario.pool ? inputs.pool.as<uint32_t>() : nullptr;
    call_.pool_size = scenario.pool ? inputs.pool.size() / 4 / kernel.state_words : 0;
    call_.mask = inputs.mask.size() ? inputs.mask.as<bool>() : nullptr;
    call_.restart = scenario.restart;
    call_.first_step = scenario.first_step;
    call_.steps = scenario.steps;
    call_.resets = scenario.resets;
    call_.source = scenario.source;
    call_.action_horizon = scenario.first_step + scenario.steps;
    call_.fault = &fault;
    call_.workspace = workspace.as();
    for (size_t g = 0; g < inputs.actions.size(); ++g) call_.actions[g] = inputs.actions[g].as();
    for (int w = 0; w < kernel.weight_count; ++w) call_.weights[w] = inputs.weights[w].as<float>();

    const tw::Parts& parts = kernel.parts;
    const Range recorded = scenario.source == ActionSource::kGiven ? parts.view : parts.root;
    const int64_t horizon = call_.action_horizon;
    if (scenario.records_root) attach(call_.root, root, recorded, horizon);
    if (scenario.records_next && horizon) attach(call_.next, next, parts.next, horizon);
    attach(call_.last, last, scenario.samples ? parts.action : parts.view, 1);

    const auto serially = [](int64_t count, int64_t, void (*body)(int64_t, int64_t, void*),
                             void* context) { body(0, count, context); };
    if (const char* error = kernel.launch(call_, {serially, 1})) fail(error);
  }

 private:
  void attach(tw::Sink& sink, std::vector<Buffer>& buffers, Range leaves, int64_t horizon) {
    sink.horizon = horizon;
    buffers.resize(leaves.end);
    for (int l = leaves.begin; l < leaves.end; ++l) {
      const tw::Leaf& leaf = kernel_.leaves[l];
      buffers[l] = Buffer(call_.rows * horizon * leaf.size() * tw::batch_bytes(leaf.type));
      sink.leaves[l] = buffers[l].as();
    }
  }

  const Kernel& kernel_;
  tw::Call call_ = {};
};

void compare(const std::string& what, const Buffer& cpu, const Buffer& cuda) {
  const unsigned char* end = cpu.as() + cpu.size();
  const unsigned char* at = std::mismatch(cpu.as<const unsigned char>(), end, cuda.as()).first;
  if (at == end) return;
  fail("the drivers differ in " + what + ", at byte " + std::to_string(at - cpu.as()) + " of " +
       std::to_string(cpu.size()));
}

void compare(const std::string& what, const std::vector<Buffer>& cpu,
             const std::vector<Buffer>& cuda) {
  for (size_t l = 0; l < cpu.size(); ++l) {
    compare(what + " leaf " + std::to_string(l), cpu[l], cuda[l]);
  }
}

// What the uniform policy would play, so that action masks are obeyed.
std::vector<Buffer> playable_actions(const Kernel& cpu, Scenario scenario, const Inputs& inputs,
                                     const Buffer& store) {
  scenario.source = ActionSource::kUniform;
  scenario.records_root = true;
  std::vector<Buffer> root = Run(cpu, scenario, inputs, store).root;
  root.resize(cpu.parts.action.end);
  return root;
}

// Spoils the last group's last action in row 0, and returns the fault that this must cause.
int64_t spoil_action(const Kernel& kernel, Inputs& inputs) {
  const int group = kernel.parts.action.end - 1;
  const tw::Leaf& leaf = kernel.leaves[group];
  if (leaf.type == Type::kFloat) {
    inputs.actions[group].as<float>()[leaf.size() - 1] = NAN;
  } else {
    inputs.actions[group].as<int64_t>()[leaf.size() - 1] = int64_t{1} << 32;
  }
  return tw::fault_code(0, group);
}

template <class F>
Buffer mask_of(int64_t rows, F takes_part) {
  Buffer mask(rows);
  for (int64_t row = 0; row < rows; ++row) mask.as<bool>()[row] = takes_part(row);
  return mask;
}

Buffer check(const Kernel& cpu, const Kernel& cuda, const Scenario& scenario, Inputs inputs,
             const Buffer& store) {
  if (scenario.rows == kMasked) {
    inputs.mask = mask_of(inputs.rows, [](int64_t row) { return row % 3 != 1; });
  }
  if (scenario.source == ActionSource::kGiven && scenario.steps) {
    inputs.actions = playable_actions(cpu, scenario, inputs, store);
  }
  Inputs cpu_inputs = inputs;
  int64_t fault = 0;
  if (scenario.rows == kOneBadAction) {  // on a GPU that row sits the step out, as if masked
    fault = spoil_action(cuda, inputs);
    cpu_inputs.mask = mask_of(inputs.rows, [](int64_t row) { return row != 0; });
  }
  const Run expected(cpu, scenario, cpu_inputs, store), got(cuda, scenario, inputs, store);
  if (got.fault != fault) fail("the fault word is " + std::to_string(got.fault));
  compare("root", expected.root, got.root);
  compare("next", expected.next, got.next);
  compare("last", expected.last, got.last);
  compare("the store", expected.store, got.store);
  return expected.store;
}

}  // namespace

int main(int count, char** arguments) {
  if (count == 2) {
    const int* geometry = static_cast<int*>(find(arguments[1], "tw_geometry"));
    for (int i = 1; i <= geometry[0]; ++i) printf("%d ", geometry[i]);
    return 0;
  }
  const Kernel &cpu = load(arguments[1]), &cuda = load(arguments[2]);
  Inputs inputs = {.rows = atoll(arguments[3])};
  for (int w = 0; w < cpu.weight_count; ++w) {
    inputs.weights.push_back(read_file("weight" + std::to_string(w)));
  }
  Buffer store = read_file("store");
  for (const Scenario& scenario : kScenarios) {
    // An actor's kernel is only ever asked to run the actor, but its rows need a start.
    const bool needs_actor = scenario.source > ActionSource::kUniform;
    if (needs_actor != (cpu.weight_count > 0) && &scenario != kScenarios) continue;
    fprintf(stderr, "%s\n", scenario.name);
    store = check(cpu, cuda, scenario, inputs, store);
  }
}
