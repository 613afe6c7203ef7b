// The elementwise operations, under the names that wootz-kernel gives them.
// Requires: --fmad=false, so that no two operations are contracted into one.
// Numerics: an operation gives the same bits in a vector of any length, and so in every kernel.
//
// An operation has `of`, for wide operands. For the half types it may also have `rough`, a cheaper form whose error
// their rounding hides, or `pairs`, which works on two at once and gives exactly the rounded `of`.
#pragma once
#include "ptx.cuh"

namespace op {

#define FROM_LIBRARY(Name, function) \
  struct Name { template <class... T> static auto of(T... x) { return function(x...); } };
FROM_LIBRARY(Floor, floor)
FROM_LIBRARY(Ceil, ceil)
FROM_LIBRARY(Round, rint)
FROM_LIBRARY(Trunc, trunc)
FROM_LIBRARY(Sqrt, sqrt)
FROM_LIBRARY(Rsqrt, rsqrt)
FROM_LIBRARY(Exp, exp)
FROM_LIBRARY(Expm1, expm1)
FROM_LIBRARY(Log, log)
FROM_LIBRARY(Log2, log2)
FROM_LIBRARY(Log10, log10)
FROM_LIBRARY(Log1p, log1p)
FROM_LIBRARY(Sin, sin)
FROM_LIBRARY(Cos, cos)
FROM_LIBRARY(Tan, tan)
FROM_LIBRARY(Asin, asin)
FROM_LIBRARY(Acos, acos)
FROM_LIBRARY(Atan, atan)
FROM_LIBRARY(Sinh, sinh)
FROM_LIBRARY(Cosh, cosh)
FROM_LIBRARY(Asinh, asinh)
FROM_LIBRARY(Acosh, acosh)
FROM_LIBRARY(Atanh, atanh)
FROM_LIBRARY(Erf, erf)
FROM_LIBRARY(Atan2, atan2)
#undef FROM_LIBRARY

// The number that integers are added and multiplied as.
template <class T> auto wrapping(T x) {
  if constexpr (Integer<T>) return Unsigned<T>(x);
  else return x;
}

// The way back from `wrapping`. Shown a 16-bit negation, ptxas 13.0 forgets to wrap it before a comparison.
template <class T> T wrapped(auto x) {
  if constexpr (sizeof(T) == 2) asm("" : "+r"(x));
  return x;
}

template <class T> bool is_negative(T x) {
  if constexpr (Signed<T> || Floating<T>) return x < 0;
  else return false;
}

template <Half T> constexpr u32 PAIR_OF_ONES = is_same<T, bf16> ? 0x3f803f80 : 0x3c003c00;
constexpr u32 PAIR_OF_SIGNS = 0x80008000;

struct Neg {
  template <class T> static T of(T x) { return wrapped<T>(-wrapping(x)); }
  static c64 of(c64 x) { return {-x.re, -x.im}; }
};
struct Abs {
  template <Integer T> static T of(T x) { return is_negative(x) ? Neg::of(x) : x; }
  template <Floating T> static T of(T x) { return fabs(x); }
};
struct Sign {
  template <class T> static T of(T x) { return x != x ? x : T((x > 0) - is_negative(x)); }
};
struct Not {
  template <Integer T> static T of(T x) { return ~x; }
  static bool of(bool x) { return !x; }
};
struct Tanh {
  template <class T> static T of(T x) { return tanh(x); }
  // Below 1/16 the tanh of a bf16 rounds to that bf16. Above, this is within 4e-7, and none lies so near a tie.
  static float of_large(float x) {
    constexpr float TWO_LOG2_E = 2.88539008f;
    return fmaf(approximate_reciprocal(approximate_exp2(TWO_LOG2_E * x) + 1), -2, 1);
  }
  template <class T> requires is_same<T, bf16> static float rough(float x) {
    return fabsf(x) < 0.0625f ? x : of_large(x);
  }
  template <class T> requires is_same<T, bf16> static u32 pairs(u32 x) {
    constexpr u32 PAIR_OF_SIXTEENTHS = 0x3d803d80;
    const u32 large = pack<T>(of_large(__uint_as_float(x << 16)), of_large(__uint_as_float(x & 0xffff0000)));
    const u32 is_small = are_smaller(x, PAIR_OF_SIXTEENTHS);
    return x & is_small | large & ~is_small;
  }
};
// By way of exp(-|x|), which cannot overflow.
struct Sigmoid {
  template <class T> static T of(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
  }
  template <Half T> static float rough(float x) {
    const float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) * approximate_reciprocal(1 + small);
  }
};
struct ErfInv {
  static double of(double x) { return erfinv(x); }
  static float of(float x) {
    const float t = logf(fmaf(x, -x, 1));
    const auto horner = [=](float sum, auto... lower) { return ((sum = fmaf(sum, t, lower)), ...); };
    if (fabsf(x) == 1) return x * greatest<float>();
    if (fabsf(t) > 6.125f)
      return x * horner(3.03697567e-10f, 2.93243101e-8f, 1.22150334e-6f, 2.84108955e-5f, 3.93552968e-4f,
                        3.02698812e-3f, 4.83185798e-3f, -2.64646143e-1f, 8.40016484e-1f);
    return x * horner(5.43877832e-9f, 1.43285448e-7f, 1.22774793e-6f, 1.12963626e-7f, -5.61530760e-5f,
                      -1.47697632e-4f, 2.31468678e-3f, 1.15392581e-2f, -2.32015476e-1f, 8.86226892e-1f);
  }
};
struct Real { static float of(c64 x) { return x.re; } };
struct Imag { static float of(c64 x) { return x.im; } };

// The operations that have an `identity` also serve reductions and scans.

struct Add {
  template <class T> static T identity() { return {}; }
  template <class T> static T of(T x, T y) { return wrapping(x) + wrapping(y); }
  static c64 of(c64 x, c64 y) { return {x.re + y.re, x.im + y.im}; }
  template <Half T> static u32 pairs(u32 x, u32 y) { return multiply_add_pairs<T>(x, PAIR_OF_ONES<T>, y); }
};
struct Sub {
  template <class T> static T of(T x, T y) { return wrapped<T>(wrapping(x) - wrapping(y)); }
  static c64 of(c64 x, c64 y) { return {x.re - y.re, x.im - y.im}; }
  template <Half T> static u32 pairs(u32 x, u32 y) { return Add::pairs<T>(x, y ^ PAIR_OF_SIGNS); }
};
struct Mul {
  template <class T> static T identity() { return {1}; }
  template <class T> static T of(T x, T y) { return wrapping(x) * wrapping(y); }
  static c64 of(c64 x, c64 y) { return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re}; }
  // Adding -0 changes nothing, not even the sign of a zero.
  template <Half T> static u32 pairs(u32 x, u32 y) { return multiply_add_pairs<T>(x, y, PAIR_OF_SIGNS); }
};
struct Div {
  template <Floating T> static T of(T x, T y) { return x / y; }
  // No product of two floats overflows a double.
  static c64 of(c64 x, c64 y) {
    const double a = x.re, b = x.im, c = y.re, d = y.im, norm = c * c + d * d;
    return {float((a * c + b * d) / norm), float((b * c - a * d) / norm)};
  }
};
struct FloorDiv {
  template <Floating T> static T of(T x, T y) { return floor(x / y); }
  template <Integer T> static T of(T x, T y) {
    if (y == 0) return 0;
    if (Signed<T> && y == T(-1)) return Neg::of(x);
    return x / y - (x % y != 0 && is_negative(x) != is_negative(y));
  }
};
struct Rem {
  template <Floating T> static T of(T x, T y) {
    const T rest = fmod(x, y);
    return rest == 0 ? copysign(rest, y) : (rest < 0) != (y < 0) ? rest + y : rest;
  }
  template <Integer T> static T of(T x, T y) { return Sub::of(x, Mul::of(FloorDiv::of(x, y), y)); }
};
struct Pow {
  template <Floating T> static T of(T x, T y) { return pow(x, y); }
  template <Integer T> static T of(T x, T y) {
    T power = !is_negative(y);
    for (; y > 0; y >>= 1, x = Mul::of(x, x))
      if (y & 1) power = Mul::of(power, x);
    return power;
  }
};
struct Max {
  template <class T> static T identity() { return least<T>(); }
  template <class T> static bool prefers(T x, T y) { return x > y || x != x; }
  template <class T> static T of(T x, T y) { return prefers(x, y) ? x : y; }
  template <Half T> requires(ARCH >= 80) static u32 pairs(u32 x, u32 y) { return extreme_of_pairs<T, true>(x, y); }
};
struct Min {
  template <class T> static T identity() { return greatest<T>(); }
  template <class T> static bool prefers(T x, T y) { return x < y || x != x; }
  template <class T> static T of(T x, T y) { return prefers(x, y) ? x : y; }
  template <Half T> requires(ARCH >= 80) static u32 pairs(u32 x, u32 y) { return extreme_of_pairs<T, false>(x, y); }
};
struct LogAddExp {
  template <class T> static T identity() { return least<T>(); }
  template <class T> static T of(T x, T y) {
    const T high = Max::of(x, y);
    return isinf(high) ? high : high + log1p(exp(Min::of(x, y) - high));
  }
};
struct And { template <class T> static T of(T x, T y) { return x & y; } };
struct Or { template <class T> static T of(T x, T y) { return x | y; } };
struct Xor { template <class T> static T of(T x, T y) { return x ^ y; } };
struct Shl {
  template <class T> static T of(T x, T y) { return wrapping(y) < 8 * sizeof(T) ? wrapping(x) << y : 0; }
};
struct Shr {
  template <class T> static T of(T x, T y) { return wrapping(y) < 8 * sizeof(T) ? T(x >> y) : T(-int(is_negative(x))); }
};
struct Eq {
  template <class T> static bool of(T x, T y) { return x == y; }
  static bool of(c64 x, c64 y) { return x.re == y.re && x.im == y.im; }
};
struct Ne { template <class T> static bool of(T x, T y) { return !Eq::of(x, y); } };
struct Lt { template <class T> static bool of(T x, T y) { return x < y; } };
struct Le { template <class T> static bool of(T x, T y) { return x <= y; } };
struct Complex { static c64 of(float re, float im) { return {re, im}; } };
struct Threefry {
  static u64 of(u64 key, u64 counter) {
    constexpr int ROTATIONS[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const u32 keys[] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1bd11bda};
    u32 x = u32(counter) + keys[0], y = u32(counter >> 32) + keys[1];
#pragma unroll
    for (int round = 0; round < 20; ++round) {
      x += y;
      y = __funnelshift_l(y, y, ROTATIONS[round % 8]) ^ x;
      const int injection = round / 4 + 1;
      if (round % 4 == 3) x += keys[injection % 3], y += keys[(injection + 1) % 3] + injection;
    }
    return x | u64(y) << 32;
  }
};

// Converts between wide types as Rust's `as` does.
template <class To, class From> To convert(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<To, bool>) return Ne::of(x, From{});
  else if constexpr (is_same<From, c64>) return convert<To>(x.re);
  else if constexpr (is_same<To, c64>) return {float(x), 0};
  else if constexpr (Floating<From> && Integer<To>)
    return x != x ? To(0) : x <= From(least<To>()) ? least<To>() : x >= From(greatest<To>()) ? greatest<To>() : To(x);
  else return To(x);
}

}  // namespace op

// `Op` of wide operands, as accurately as a result of type T needs.
template <class Op, class T, class... W> __forceinline__ auto compute(W... x) {
  if constexpr (requires { Op::template rough<T>(x...); }) return Op::template rough<T>(x...);
  else return Op::of(x...);
}

// Applies an operation to each element of one vector, or of two.
template <class Op, class T, int N, class... Rest> __forceinline__ auto each(Vector<T, N> x, Rest... y) {
  constexpr bool HAS_PAIRS = requires { Op::template pairs<T>(0, sizeof(y)...); };
  if constexpr (HAS_PAIRS && N > 1 && (ARCH >= 80 || is_same<T, f16>)) {
    const auto pair = [&](int i) { return Op::template pairs<T>(x.words[i], y.words[i]...); };
    return bit_cast<Vector<T, N>>(make_vector<N / 2>(pair));
  } else {
    const auto results = make_vector<N>([&](int i) { return compute<Op, T>(widen(x[i]), widen(y[i])...); });
    if constexpr (Half<T> && is_same<decltype(results[0]), float>) return rounded<T>(results);
    else return results;
  }
}

template <class To, class From, int N> __forceinline__ Vector<To, N> cast(Vector<From, N> x) {
  return rounded<To>(make_vector<N>([&](int i) { return op::convert<Wide<To>>(widen(x[i])); }));
}

template <class T, int N>
__forceinline__ Vector<T, N> select(Vector<bool, N> condition, Vector<T, N> x, Vector<T, N> y) {
  return make_vector<N>([&](int i) { return condition[i] ? x[i] : y[i]; });
}
