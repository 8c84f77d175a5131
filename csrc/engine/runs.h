// What a driver is asked to write: one run of elements for each row of a tile.
#pragma once

#include "engine/row.h"

namespace tw {

template <class T>
struct Runs {
  T* first;
  int64_t pitch;  // from one row's run to the next
  int rows, count;
};

// Element `index` of an array with kBits to the element. Fewer than 32 are not a signed number.
template <class T, int kBits>
TW_FN T unpack(auto packed, int index) {
  if constexpr (kBits == 8 * sizeof(T)) {
    return packed.template get<T>(index);
  } else if constexpr (kBits == 32) {
    return packed.template get<int32_t>(index);
  } else if constexpr (kBits == 8) {
    return packed.template get<uint8_t>(index);
  } else {
    constexpr uint32_t kPerWord = 32 / kBits;
    return packed[index / kPerWord] >> index % kPerWord * kBits & ((1u << kBits) - 1);
  }
}

}  // namespace tw
