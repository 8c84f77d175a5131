// Python's arithmetic, where it differs from that of C++. Every function takes any value: the
// generated code reports a bad one itself, and computes some results only to discard them.
#pragma once

#include "engine/row.h"

namespace tw::python {

// The elements of a field of any rank.
template <class T>
TW_FN auto* flat(T& field) {
  using Element = std::remove_all_extents_t<T>;
  return reinterpret_cast<std::conditional_t<std::is_same_v<Element, bool>, uint8_t, Element>*>(
      &field);
}

template <class T>
TW_FN T pick(bool condition, std::type_identity_t<T> a, std::type_identity_t<T> b) {
  return condition ? a : b;
}

#ifdef __CUDACC__
using Mask = bool;
#else
// A truth as all bits or none. GCC gives up vectorising on much arithmetic of bools, and on the
// branches that it merges conditional expressions into.
struct Mask {
  int32_t bits = 0;

  Mask() = default;
  TW_FN Mask(bool truth) : bits(-static_cast<int32_t>(truth)) {}

  template <class T>
  TW_FN explicit operator T() const {
    return static_cast<T>(-bits);
  }
  friend TW_FN Mask operator!(Mask a) { return a.bits = ~a.bits, a; }
  friend TW_FN Mask operator&(Mask a, Mask b) { return a.bits &= b.bits, a; }
  friend TW_FN Mask operator|(Mask a, Mask b) { return a.bits |= b.bits, a; }
  friend TW_FN Mask operator^(Mask a, Mask b) { return a.bits ^= b.bits, a; }
};

template <class T>
TW_FN T pick(Mask condition, std::type_identity_t<T> a, std::type_identity_t<T> b) {
  if constexpr (std::is_same_v<T, float>) {
    return bit_cast<float>(pick<int32_t>(condition, bit_cast<int32_t>(a), bit_cast<int32_t>(b)));
  } else if constexpr (std::is_same_v<T, Mask>) {
    return b ^ ((a ^ b) & condition);
  } else {
    return b ^ ((a ^ b) & condition.bits);
  }
}
#endif

template <class T>
TW_FN void set(T& element, auto value) {
  element = static_cast<T>(value);
}

template <class T>
TW_FN void set_if(Mask condition, T& element, auto value) {
  element = pick<T>(condition, static_cast<T>(value), element);
}

// A negative index counts from the end.
template <class T>
TW_FN T from_start(T index, int size) {
  return index + (index >> (8 * sizeof(T) - 1) & size);
}

// For sizes below 2^51. Before AVX-512, no vector instruction converts 64-bit integers.
TW_FN float medium_to_float(int64_t x) {
  constexpr double kShift = 0x1.8p52;
  return static_cast<float>(bit_cast<double>(bit_cast<int64_t>(kShift) + x) - kShift);
}

// Before AVX-512, no vector instruction counts bits.
TW_FN int count_bits(uint64_t x) {
  if constexpr (std::is_same_v<Mask, bool> || !kLanes) return popcount(x);
  x -= x >> 1 & 0x5555555555555555;
  x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
  uint32_t sums = static_cast<uint32_t>(x) + static_cast<uint32_t>(x >> 32);
  sums = (sums & 0x0f0f0f0f) + (sums >> 4 & 0x0f0f0f0f);
  sums += sums >> 8;
  return (sums + (sums >> 16)) & 0xff;
}

template <class T>
struct Division {
  T quotient, remainder;  // the quotient is rounded down
};

template <class T>
TW_FN Division<T> divide(T a, T b) {
  if constexpr (std::is_unsigned_v<T>) {
    return {a / max<T>(b, 1), a % max<T>(b, 1)};
  } else {
    // C++ leaves x / 0 undefined, and the least integer over -1.
    const T divisor = pick<T>(Mask(b == 0) | Mask(b == -1), 1, b), rest = a % divisor;
    const Mask above = Mask(rest != 0) & Mask((rest ^ divisor) < 0);
    const T negated = static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a));
    return {pick<T>(Mask(b == -1), negated, a / divisor - T(above)),
            rest + pick<T>(above, divisor, 0)};
  }
}

// The remainder is exact: each round takes 50 bits off it, and floats span 277.
TW_FN Division<float> divide(float a, float b) {
  const double divisor = clamp<double>(b, -1e300, 1e300), inverse = 1 / divisor;
  double rest = a;
  unroll<0, 6>([&](int) TW_INLINE { rest = ::fma(-::rint(rest * inverse), divisor, rest); });
  rest += (rest != 0) & ((rest < 0) != (b < 0)) ? divisor : 0;
  return {static_cast<float>(::rint((a - rest) / divisor)), copysign(static_cast<float>(rest), b)};
}

template <class T>
TW_FN T floor_divide(T a, T b) {
  return divide(a, b).quotient;
}

template <class T>
TW_FN T modulo(T a, T b) {
  return divide(a, b).remainder;
}

TW_FN uint64_t whole_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

}  // namespace tw::python
