// How a kernel finds the elements of a strided array.
// Requires: `Index` is int only where the host has shown that every position and offset is below 2^31.
// Layout:   each struct here is a kernel argument, which the host writes field by field (see space.rs).
#pragma once
#include "ptx.cuh"

// Division by a number that the host knows: one multiplication, for dividends below 2^31.
struct Divisor {
  u64 value;
  u32 multiplier, shift;

  // Returns the remainder, and leaves the quotient in n.
  template <class Count> __forceinline__ Count peel(Count& n) const {
    const Count whole = n;
    if constexpr (sizeof(Count) == 4) n = u64(u32(n)) * multiplier >> shift;
    else n = u64(n) / value;
    return whole - n * Count(value);
  }
};

template <class Index, int RANK> struct Point { Index along[RANK]; };

// The shape that a kernel's operands share.
template <class Index, int RANK> struct Axes {
  Divisor lengths[RANK];

  // A line is a run along the last axis. Lines count in row-major order.
  __forceinline__ Point<Index, RANK> locate(Unsigned<Index> line, Index column) const {
    Point<Index, RANK> at;
    at.along[RANK - 1] = column;
#pragma unroll
    for (int axis = RANK - 2; axis >= 0; --axis) at.along[axis] = axis > 0 ? lengths[axis].peel(line) : line;
    return at;
  }

  __forceinline__ Point<Index, RANK> locate(Unsigned<Index> position) const {
    const Index column = RANK > 1 ? lengths[RANK - 1].peel(position) : position;
    return locate(position, column);
  }
};

// How the neighbours along the last axis lie.
enum class Access {
  Packed,    // adjacent, and every vector is aligned
  OneLine,   // packed, and every line is the same one, as with a bias; for reading only
  Shifted,   // adjacent, in vectors of 16 bytes that start anywhere; for reading only
  Repeated,  // all at one address; for reading only
  Strided,   // anyhow
};

template <class Index, int RANK> struct alignas(8) Strides {
  Index along[RANK];

  template <Access ACCESS = Access::Strided> __forceinline__ Index offset(Point<Index, RANK> at) const {
    const Index step = ACCESS == Access::Strided ? along[RANK - 1] : ACCESS != Access::Repeated;
    Index sum = at.along[RANK - 1] * step;
#pragma unroll
    for (int axis = 0; axis < RANK - 1 && ACCESS != Access::OneLine; ++axis) sum += at.along[axis] * along[axis];
    return sum;
  }
};

// 16 bytes from any address, cut out of the aligned vectors that hold them. Allocations end on such a vector.
__forceinline__ uint4 load_shifted(const void* from) {
  const u32 shift = u64(from) % 16;
  const uint4* const aligned = reinterpret_cast<const uint4*>(static_cast<const u8*>(from) - shift);
  const uint4 low = aligned[0], high = aligned[shift > 0];
  u32 w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) w[i] = shift & 8 ? w[i + 2] : w[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) w[i] = shift & 4 ? w[i + 1] : w[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) w[i] = __funnelshift_r(w[i], w[i + 1], shift % 4 * 8);
  return {w[0], w[1], w[2], w[3]};
}

// An array in memory. A load or a store covers N neighbours along the last axis, from a multiple of N on.
template <class T, Access ACCESS, class Index, int RANK> struct Operand {
  static constexpr bool IS_PACKED = ACCESS == Access::Packed;
  T* data;
  Strides<Index, RANK> strides;

  __forceinline__ T* address(Point<Index, RANK> at) const {
    __builtin_assume(__isGlobal(data));
    return data + strides.template offset<ACCESS>(at);
  }

  template <int N> __forceinline__ Vector<T, N> load(Point<Index, RANK> at) const {
    const T* const first = address(at);
    if constexpr (ACCESS == Access::Packed || ACCESS == Access::OneLine)
      return *reinterpret_cast<const Vector<T, N>*>(first);
    else if constexpr (ACCESS == Access::Repeated)
      return splat<N>(*first);
    else if constexpr (ACCESS == Access::Shifted && sizeof(T) * N == 16)
      return bit_cast<Vector<T, N>>(load_shifted(first));
    else
      return make_vector<N>([&](int i) { return first[i * strides.along[RANK - 1]]; });
  }

  template <int N> __forceinline__ void store(Point<Index, RANK> at, Vector<T, N> values, bool wanted = true) const {
    static_assert(ACCESS == Access::Packed || ACCESS == Access::Strided);
    T* const first = address(at);
    if constexpr (ACCESS == Access::Packed) {
      store_if(first, values, wanted);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) store_if(first + i * strides.along[RANK - 1], values[i], wanted);
    }
  }
};

// An input whose elements are its own offsets.
template <class Index, int RANK> struct Offsets {
  i64 first;
  Strides<Index, RANK> strides;

  template <int N> __forceinline__ Vector<i64, N> load(Point<Index, RANK> at) const {
    return make_vector<N>([&](int i) { return first + strides.offset(at) + i * i64(strides.along[RANK - 1]); });
  }
};

template <class T> struct alignas(8) Scalar { T value; };
