// Copies a lane's words to and from the rules' own struct. Each element goes in its own size, or
// the compiler could not take the struct apart into vector registers.
#pragma once

#include "cpu/block.h"

namespace tw {

template <int kBegin, int kEnd, class F>
TW_FN void each_word(F f) {
  _Pragma("GCC unroll 1024") for (int w = kBegin; w < kEnd; ++w) f(w);
}

constexpr bool has_elements_of(int bytes) {
  for (int size : kElementBytes) {
    if (size == bytes) return true;
  }
  return false;
}

constexpr bool kHasBytes = has_elements_of(1), kHasPairs = has_elements_of(8);

// Calls f(address in the struct, value among `from`) for the elements that touch word w.
TW_FN void each_element(Fields& row, const uint32_t* from, int w, auto f) {
  char* const bytes = reinterpret_cast<char*>(&row);
  if (kHasBytes && kElementBytes[w] == 1) {
    unroll<0, 4>([&](int i)
                     TW_INLINE { f(bytes + 4 * w + i, static_cast<uint8_t>(from[w] >> 8 * i)); });
  } else if (kHasPairs && kElementBytes[w] == 8) {
    f(bytes + w / 2 * 8, uint64_t{from[w | 1]} << 32 | from[w & ~1]);
  } else {
    f(bytes + 4 * w, from[w]);
  }
}

TW_FN uint32_t word_of(Fields& row, int w) {
  const char* const bytes = reinterpret_cast<char*>(&row);
  if (kHasBytes && kElementBytes[w] == 1) {
    uint32_t word = 0;
    unroll<0, 4>([&](int i) TW_INLINE { word |= element_at<uint8_t>(bytes + 4 * w + i) << 8 * i; });
    return word;
  }
  if (kHasPairs && kElementBytes[w] == 8)
    return element_at<uint64_t>(bytes + w / 2 * 8) >> w % 2 * 32;
  return element_at<uint32_t>(bytes + 4 * w);
}

template <int kCount>
TW_FN void copy_in(auto lane, uint32_t* before, Fields& row) {
  each_word<0, kCount>([&](int w) TW_INLINE { before[w] = lane[w]; });
  each_word<0, kCount>([&](int w) TW_INLINE {
    each_element(row, before, w,
                 [](char* to, auto value) TW_INLINE { memcpy(to, &value, sizeof value); });
  });
}

// Leaves out the words that the compiler can prove unchanged. There is no test at run time.
template <int kCount>
TW_FN void copy_changes(Fields& row, const uint32_t* before, auto lane) {
  each_word<0, kCount>([&](int w) TW_INLINE {
    bool same = true;
    each_element(row, before, w, [&](char* address, auto old) TW_INLINE {
      const auto now = element_at<decltype(old)>(address);
      same &= __builtin_constant_p(now == old) && now == old;
    });
    if (!same) lane[w] = word_of(row, w);
  });
}

template <int kBegin, int kEnd>
TW_FN void copy_out(Fields& row, auto lane) {
  each_word<kBegin, kEnd>([&](int w) TW_INLINE { lane[w] = word_of(row, w); });
}

}  // namespace tw
