// Stores that go round the cache. They spare reading each line first, which halves the traffic to
// memory, but only whole lines gain, and only if the cache would not have held them anyway.
#pragma once

#include "engine/math.h"

namespace tw {

constexpr int kLineBytes = 64;

// A batch of more than this is taken not to fit the cache.
constexpr int64_t kCachedBytes = int64_t{8} << 20;

#if defined(__AVX__)
typedef long long Chunk __attribute__((vector_size(32), may_alias));
#else
typedef long long Chunk __attribute__((vector_size(16), may_alias));
#endif

TW_FN void stream(Chunk* to, Chunk value) {
#if defined(__clang__)
  __builtin_nontemporal_store(value, to);
#elif defined(__AVX__)
  __builtin_ia32_movntdq256(to, value);
#elif defined(__SSE2__)
  __builtin_ia32_movntdq(to, value);
#else
  *to = value;  // ARM's cores stream by themselves when they see whole lines being written
#endif
}

// Before another thread may read what this one streamed.
TW_FN void finish_streams() {
#ifdef __SSE2__
  __builtin_ia32_sfence();
#endif
}

// The lines at a run's ends are shared with its neighbours, and go through the cache.
TW_FN void prefetch_ends(void* run, int64_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(run), end = begin + bytes;
  if (begin % kLineBytes) __builtin_prefetch(run, 1);
  if (end % kLineBytes) __builtin_prefetch(reinterpret_cast<void*>(end), 1);
}

inline void stream_copy(void* destination, const void* source, int64_t bytes) {
  char* const to = static_cast<char*>(destination);
  const char* const from = static_cast<const char*>(source);
  const int64_t head = min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes, bytes);
  const int64_t tail = head + ((bytes - head) & -kLineBytes);
  if (head) memcpy(to, from, head);
  for (int64_t line = head; line < tail; line += kLineBytes) {
    unroll<0, kLineBytes / sizeof(Chunk)>([&](int i) TW_INLINE {
      Chunk chunk;
      memcpy(&chunk, from + line + i * sizeof chunk, sizeof chunk);
      stream(reinterpret_cast<Chunk*>(to + line) + i, chunk);
    });
  }
  if (tail < bytes) memcpy(to + tail, from + tail, bytes - tail);
}

}  // namespace tw
