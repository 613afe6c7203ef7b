// The element types, and short vectors of them.
// Requires: ARCH, the compute capability to write code for (such as 80), which may be below the card's.
// Numerics: the half types have no arithmetic of their own. They are widened to float, and rounded back.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct alignas(8) c64 { float re, im; };

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

template <class T> concept Half = is_same<T, f16> || is_same<T, bf16>;
template <class T> concept Floating = is_same<T, f32> || is_same<T, f64>;
template <class T> concept Integer = !Half<T> && !Floating<T> && !is_same<T, c64> && !is_same<T, bool>;
template <class T> concept Signed = Integer<T> && T(-1) < T(0);

// The type in which arithmetic and sums are done.
template <class T> using Wide = Either<Half<T>, float, T>;
// Integer arithmetic in this type wraps, where signed or promoted arithmetic would be undefined.
template <class T> using Unsigned = Either<sizeof(T) == 8, u64, u32>;
// The unsigned integer as large as a type of at most 4 bytes.
template <class T> using Bits = Either<sizeof(T) == 4, u32, Either<sizeof(T) == 2, u16, u8>>;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int power_of_two_from(int least) { return least > 1 ? 2 * power_of_two_from(ceil_div(least, 2)) : 1; }

template <class To, class From> To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// What the low bits of a word hold.
template <class T> T from_word(u32 word) { return bit_cast<T>(Bits<T>(word)); }

template <class T> T greatest() {
  if constexpr (Floating<T>) return __uint_as_float(0x7f800000);
  else return T(~u64(0) >> (64 - 8 * sizeof(T) + Signed<T>));
}
template <class T> T least() {
  if constexpr (Floating<T>) return -greatest<T>();
  else return Signed<T> ? T(-1 - greatest<T>()) : T(0);
}

// Calls body<0>() to body<N - 1>(). On a long body `#pragma unroll` silently gives up, and arrays go to local memory.
template <int N> __forceinline__ void unrolled(auto body) {
  if constexpr (N > 0) unrolled<N - 1>(body), body.template operator()<N - 1>();
}

// N elements, a power of two, that move as one. Narrow ones share words, or each would take a register.
template <class T, int N> struct alignas(lesser(16, sizeof(T) * N)) Vector {
  static constexpr int PER_WORD = sizeof(T) < 4 && sizeof(T) * N >= 4 ? 4 / sizeof(T) : 1;
  Either<(PER_WORD > 1), u32, T> words[N / PER_WORD];

  __forceinline__ T operator[](int i) const {
    if constexpr (PER_WORD > 1) return from_word<T>(words[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(T));
    else return words[i];
  }
};

// The vector of element(0) to element(N - 1).
template <int N> __forceinline__ auto make_vector(auto element) {
  using T = decltype(element(0));
  constexpr int PER_WORD = Vector<T, N>::PER_WORD;
  Vector<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (PER_WORD == 1) v.words[i] = element(i);
    else v.words[i / PER_WORD] |= u32(bit_cast<Bits<T>>(element(i))) << i % PER_WORD * 8 * sizeof(T);
  }
  return v;
}

template <int N, class T> __forceinline__ Vector<T, N> splat(T x) {
  return make_vector<N>([&](int) { return x; });
}

// Rounds two floats into one word, `low` at the lower address. Every NaN becomes 0x7fff.
template <Half T> u32 pack(float low, float high) {
  u32 pair;
  if constexpr (ARCH >= 80 && is_same<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (ARCH >= 80) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (is_same<T, f16>) {
    asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair) : "f"(low), "f"(high));
  } else {
    const auto round = [](float x) {
      const u32 bits = __float_as_uint(x);
      return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    pair = round(low) | round(high) << 16;
  }
  return pair;
}

template <class T> Wide<T> widen(T x) {
  if constexpr (is_same<T, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (is_same<T, f16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else {
    return x;
  }
}

template <class T> T narrow(Wide<T> x) {
  if constexpr (Half<T>) return {u16(pack<T>(x, 0))};
  else return x;
}

template <class T, int N> __forceinline__ Vector<Wide<T>, N> widened(Vector<T, N> v) {
  if constexpr (!Half<T>) return v;
  else return make_vector<N>([&](int i) { return widen(v[i]); });
}

template <class T, int N> __forceinline__ Vector<T, N> rounded(Vector<Wide<T>, N> v) {
  if constexpr (!Half<T>) return v;
  else if constexpr (N == 1) return {narrow<T>(v[0])};
  else return bit_cast<Vector<T, N>>(make_vector<N / 2>([&](int i) { return pack<T>(v[2 * i], v[2 * i + 1]); }));
}

// a * b + c, as one step of a matrix product.
inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }
inline c64 multiply_add(c64 a, c64 b, c64 c) {
  return {fmaf(-a.im, b.im, fmaf(a.re, b.re, c.re)), fmaf(a.im, b.re, fmaf(a.re, b.im, c.im))};
}
template <Integer T> T multiply_add(T a, T b, T c) { return Unsigned<T>(a) * Unsigned<T>(b) + Unsigned<T>(c); }
