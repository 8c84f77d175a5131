// Maths that gives the same bits on every device, and vectorises: it uses only operations that
// IEEE 754 rounds exactly, and no branches. The polynomials are minimax fits.
#pragma once

#include <math.h>

#include "engine/base.h"

namespace tw {

constexpr float kPi = 3.14159274f;

template <class T>
TW_FN constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TW_FN constexpr T max(T a, T b) {
  return a < b ? b : a;
}

// NaN stays NaN.
template <class T>
TW_FN constexpr T clamp(T x, T low, T high) {
  return tw::min(tw::max(x, low), high);
}

template <class T>
TW_FN constexpr T square(T x) {
  return x * x;
}

TW_FN float abs(float x) { return fabsf(x); }
TW_FN int abs(int x) { return x < 0 ? -x : x; }
TW_FN float sqrt(float x) { return sqrtf(x); }
TW_FN float floor(float x) { return floorf(x); }
TW_FN float ceil(float x) { return ceilf(x); }
TW_FN float trunc(float x) { return truncf(x); }
TW_FN float rint(float x) { return rintf(x); }
TW_FN float copysign(float size, float sign) { return copysignf(size, sign); }
TW_FN float fma(float a, float b, float c) { return fmaf(a, b, c); }

TW_FN int popcount(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
TW_FN float polynomial(float x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return fma(polynomial(x, rest...), x, c0);
  }
}

struct Rounded {
  float value;
  uint32_t low_bits;  // of the same integer, in two's complement
};

// The integer nearest to x * scale, below 2^22 in size. Unlike a cast, it is defined for any x.
TW_FN Rounded round_product(float x, float scale) {
  constexpr float kShift = 12582912.0f;  // 1.5 * 2^23: the sum has no fraction bits left
  const float shifted = fma(x, scale, kShift);
  return {shifted - kShift, bit_cast<uint32_t>(shifted)};
}

TW_FN float minus_quarter_turns(float angle, float quarters) {
  return fma(quarters, 4.37113883e-8f, fma(quarters, -1.57079637f, angle));
}

// The same direction, between -pi and pi.
TW_FN float wrap_angle(float angle) {
  return minus_quarter_turns(angle, 4 * round_product(angle, 0.159154937f).value);
}

struct SinCos {
  float sin, cos;
};

// Within 2e-7 for angles up to 1e5 in size.
TW_FN SinCos sincos(float angle) {
  const auto [quarters, quadrant] = round_product(angle, 0.636619747f);
  const float x = minus_quarter_turns(angle, quarters), xx = x * x;
  const float s = fma(x * xx, polynomial(xx, -0.166666538f, 0.0083321128f, -0.000195087414f), x);
  const float c = polynomial(xx, 1.0f, -0.5f, 0.0416666456f, -0.00138872513f, 2.44256807e-5f);
  const bool swap = quadrant & 1;
  return {bit_cast<float>(bit_cast<uint32_t>(swap ? c : s) ^ ((quadrant & 2) << 30)),
          bit_cast<float>(bit_cast<uint32_t>(swap ? s : c) ^ (((quadrant + 1) & 2) << 30))};
}

TW_FN float sin(float angle) { return sincos(angle).sin; }
TW_FN float cos(float angle) { return sincos(angle).cos; }
TW_FN float tan(float angle) { return sin(angle) / cos(angle); }

// Within 4e-7, unless both are infinite.
TW_FN float atan2(float y, float x) {
  const float up = abs(y), right = abs(x);
  const float small = up > right ? right : up, large = up > right ? up : right;
  const float ratio = small / (large == 0 ? 1 : large);
  float angle = ratio * polynomial(ratio * ratio, 1.0f, -0.333331674f, 0.199941367f, -0.142142057f,
                                   0.106789231f, -0.0758053735f, 0.0435530022f, -0.0165808201f,
                                   0.00297449157f);
  angle = up > right ? kPi / 2 - angle : angle;
  return copysign(bit_cast<int32_t>(x) < 0 ? kPi - angle : angle, y);
}

TW_FN float atan(float x) { return atan2(x, 1); }
TW_FN float asin(float x) { return atan2(x, sqrt((1 - x) * (1 + x))); }
TW_FN float acos(float x) { return atan2(sqrt((1 - x) * (1 + x)), x); }

// For sizes from 1e-19 to 1e19, whose squares fit a float.
TW_FN float hypot(float x, float y) { return sqrt(fma(x, x, y * y)); }

// Within a relative 3e-7. Saturates outside [-87, 88].
TW_FN float exp(float x) {
  constexpr float kLog2E = 1.44269502f, kLog2ERest = 1.92596303e-8f;
  x = clamp(x, -87.0f, 88.0f);
  const Rounded whole = round_product(x, kLog2E);
  const float fraction = fma(x, kLog2ERest, fma(x, kLog2E, -whole.value));
  const float mantissa = polynomial(fraction, 1.0f, 0.693147004f, 0.240222424f, 0.0555073358f,
                                    0.00967151299f, 0.00132647273f);
  return mantissa * bit_cast<float>((whole.low_bits + 127) << 23);
}

// Within an absolute 3e-7.
TW_FN float tanh(float x) {
  const float xx = x * x;
  const float odd =
      x * polynomial(xx, 1.0f, 0.134528592f, 0.00358164357f, 2.20669463e-5f, 1.54896416e-8f);
  const float even =
      polynomial(xx, 1.0f, 0.467861891f, 0.0262023397f, 0.000342798478f, 8.6237219e-7f);
  const float ratio = odd / even;
  return xx > 7.9f * 7.9f ? copysignf(1, x) : ratio;
}

// Within a relative 3e-7 for positive normal numbers. Smaller ones count as 0.
TW_FN float log(float x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;
  const uint32_t shifted = bit_cast<uint32_t>(x) - kRootHalf;
  const float exponent = static_cast<float>(bit_cast<int32_t>(shifted) >> 23);
  const float mantissa = bit_cast<float>((shifted & 0x7fffff) + kRootHalf);
  const float s = (mantissa - 1) / (mantissa + 1);
  const float series = s * polynomial(s * s, 2.0f, 0.666667759f, 0.399775267f, 0.298721522f);
  const float finite = fma(exponent, 0.693147182f, series);
  const float tiny = x < 0 ? NAN : -INFINITY;
  return x < 1.17549435e-38f ? tiny : (x < INFINITY ? finite : x);
}

// The same logarithm, of 1 + x, and as accurate for small x.
TW_FN float log1p(float x) {
  const float sum = 1 + x, taken = sum - 1;
  const float corrected = log(sum) * (x / taken);
  return (taken == 0) | (x == INFINITY) ? x : corrected;
}

// log(exp(a) + exp(b)), without overflow.
TW_FN float logaddexp(float a, float b) {
  const float gap = a == b ? 0 : -abs(a - b);
  return max(a, b) + (gap < -87 ? 0 : log1p(exp(gap)));
}

// Powers, and logarithms to a base, are computed in double precision and rounded once. So each is
// exact if a float can hold it, and a count such as ceil(log2(8192)) is right.
namespace precise {

constexpr double kLn2 = 0.6931471805599453, kShift = 0x1.8p52;

TW_FN double log2(float x) {
  constexpr uint64_t kRootHalf = 0x3fe6a09e667f3bcd, kBias = uint64_t{1024} << 52;
  const uint64_t shifted = bit_cast<uint64_t, double>(x) - kRootHalf + kBias;
  const double exponent = bit_cast<double>(bit_cast<uint64_t>(kShift) + (shifted >> 52)) - kShift;
  const double mantissa = bit_cast<double>((shifted & 0xfffffffffffff) + kRootHalf);
  const double s = (mantissa - 1) / (mantissa + 1);
  double series = 0;  // of atanh(s) / s
  unroll<0, 9>([&](int i) TW_INLINE { series = ::fma(series, s * s, 1.0 / (17 - 2 * i)); });
  const double finite = ::fma(s * series, 2 / kLn2, exponent - 1024);
  const float other = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  return (x > 0) & (x < INFINITY) ? finite : other;
}

TW_FN double exp2(double x) {
  x = clamp(x, -200.0, 200.0);
  const double shifted = x + kShift, rest = (x - (shifted - kShift)) * kLn2;
  double series = 1;
  unroll<0, 11>([&](int i) TW_INLINE { series = ::fma(series, rest * (1.0 / (11 - i)), 1.0); });
  return series * bit_cast<double>((bit_cast<uint64_t>(shifted) + 1023) << 52);
}

}  // namespace precise

TW_FN float log2(float x) { return precise::log2(x); }
TW_FN float log10(float x) { return precise::log2(x) * 0.30102999566398120; }
TW_FN float log(float x, float base) { return precise::log2(x) / precise::log2(base); }

TW_FN float pow(float x, float y) {
  const float size = precise::exp2(y * precise::log2(abs(x)));
  const bool whole = y == floor(y), odd = whole & (y / 2 != floor(y / 2));
  const float power = (x < 0) & (x > -INFINITY) & !whole ? NAN : odd ? copysign(size, x) : size;
  return (y == 0) | (x == 1) | ((x == -1) & (abs(y) == INFINITY)) ? 1 : power;
}

}  // namespace tw
