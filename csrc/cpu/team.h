// How the CPU runs the phases of one row: as loops, which the compiler vectorises. The largest
// rows also spread each loop over the thread pool when there are too few rows to fill it.
#pragma once

#include "engine/row.h"

#ifdef __clang__
#define TW_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TW_INDEPENDENT _Pragma("GCC ivdep")
#endif

// One pass over a tile. Out of line, it keeps builds short and registers well allocated.
#define TW_PASS __attribute__((noinline))

namespace tw {

constexpr bool kRowsCanSpread = kAgents >= 512;

// Set while the calling thread's rows may use the whole pool.
inline thread_local const Threads* spare_threads = nullptr;

template <class F>
void parallel_for(const Threads& threads, int64_t count, int64_t grain, F body) {
  auto call = [](int64_t begin, int64_t end, void* f) { (*static_cast<F*>(f))(begin, end); };
  threads.parallel_for(count, grain, call, &body);
}

template <class F>
TW_FN void loop(int begin, int end, F f) {
  TW_INDEPENDENT
  for (int i = begin; i < end; ++i) f(i);
}

template <class F>
TW_FN void in_order(int count, F f) {
  if (kLanes && __builtin_constant_p(count)) {
    TW_UNROLL
    for (int i = 0; i < count; ++i) f(i);
  } else {
    for (int i = 0; i < count; ++i) f(i);
  }
}

// Calls f(i) for i in [0, count), in any order or at once. No call may touch what another writes.
template <class F>
TW_FN void each(int count, F f) {
  if constexpr (kRowsCanSpread) {
    if (count >= 256 && spare_threads) {
      return parallel_for(*spare_threads, count, 128,
                          [=](int begin, int end) { loop(begin, end, f); });
    }
  }
  kLanes ? in_order(count, f) : loop(0, count, f);
}

// Like `each`, where no barrier is needed on a GPU.
template <class F>
TW_FN void share(int count, F f) {
  each(count, f);
}

// Calls f() a single time for the row.
template <class F>
TW_FN void once(F f) {
  f();
}

// Like `each`, but the calls may share counters through `fetch_add`. Their order is unspecified.
template <class F>
TW_FN void scatter(int count, F f) {
  in_order(count, f);
}

TW_FN int fetch_add(int& counter, int amount) { return (counter += amount) - amount; }

// Reductions take integers only, whose result does not depend on the order.
template <class F>
TW_FN int sum_over(int count, F f) {
  int sum = 0;
  in_order(count, [&](int i) TW_INLINE { sum += f(i); });
  return sum;
}

template <class F>
TW_FN int min_over(int count, F f) {
  int least = INT32_MAX;
  in_order(count, [&](int i) TW_INLINE { least = min<int>(least, f(i)); });
  return least;
}

}  // namespace tw
