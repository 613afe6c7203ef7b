// One thin wrapper per PTX instruction, up to Ampere; ptx_hopper.cuh has the later ones.
// Requires: cp.async and mma.sync need sm_80. Shared-memory addresses are 32-bit offsets throughout.
#pragma once
#include "types.cuh"

// ---- Warps

constexpr u32 ALL_LANES = 0xffffffff;

inline int lane_id() { return threadIdx.x % 32; }

// Through a shuffle, so that the compiler knows the value is warp-uniform.
inline int warp_id() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }

// As __syncthreads, which has barrier 0, but for the WARPS warps that name barrier ID.
template <int ID, int WARPS> void sync_warps() {
  asm volatile("bar.sync %0, %1;" ::"n"(ID), "n"(32 * WARPS) : "memory");
}

// Sets of lanes, as ballots give them.
inline u32 lower_lanes() { return (1u << lane_id()) - 1; }
inline int count_before(u32 lanes) { return __popc(lanes & lower_lanes()); }
inline bool is_highest_of(u32 lanes) { return lanes >> lane_id() == 1; }

// The lanes whose key has the low BITS bits that this lane wants. `__match_any_sync` is slow where keys differ.
template <int BITS> __forceinline__ u32 matching_lanes(u32 key, u32 wanted) {
  u32 lanes = ALL_LANES;
#pragma unroll
  for (int bit = 0; bit < BITS; ++bit) {
    u32 agreeing;  // in PTX, which takes fewer instructions than C++ does
    asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %1, 0; setp.ne.u32 q, %2, 0;"
                 "  vote.sync.ballot.b32 %0, p, -1; @!q not.b32 %0, %0; }"
                 : "=r"(agreeing) : "r"(key & 1u << bit), "r"(wanted & 1u << bit));
    lanes &= agreeing;
  }
  return lanes;
}
template <int BITS> __forceinline__ u32 matching_lanes(u32 key) { return matching_lanes<BITS>(key, key); }

// Passes a value of any type through a shuffle, word by word.
template <class V> __forceinline__ V shuffled(V value, auto shuffle) {
  u32 words[ceil_div(sizeof(V), 4)] = {};
  memcpy(words, &value, sizeof(V));
#pragma unroll
  for (u32& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof(V));
  return value;
}
template <class V> __forceinline__ V shuffle_xor(V value, int distance) {
  return shuffled(value, [=](u32 word) { return __shfl_xor_sync(ALL_LANES, word, distance); });
}
template <class V> __forceinline__ V shuffle_from(V value, int lane) {
  return shuffled(value, [=](u32 word) { return __shfl_sync(ALL_LANES, word, lane); });
}

// The sum of `value` over the lanes STRIDE, 2 * STRIDE, .. places before this one.
template <int STRIDE = 1, class Int> __forceinline__ Int sum_of_earlier_lanes(Int value) {
  Int sum = value;
#pragma unroll
  for (int distance = STRIDE; distance < 32; distance *= 2) {
    const Int earlier = __shfl_up_sync(ALL_LANES, sum, distance);
    if (lane_id() >= distance) sum += earlier;
  }
  return sum - value;
}

// ---- Arithmetic

// a * b + c on two pairs of halves, rounded once.
template <Half T> u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  if constexpr (is_same<T, bf16>) asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  else asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// The same in bfloat16, or zero where that is negative.
inline u32 rectified_multiply_add_pairs(u32 a, u32 b, u32 c) {
  asm("fma.rn.relu.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// The greater or the lesser in each of two pairs of halves: NaN if either is, and `b` if they are equal.
template <Half T, bool GREATER> u32 extreme_of_pairs(u32 a, u32 b) {
  u32 extreme, equal;
#define EXTREME(NAME) asm(NAME " %0, %1, %2;" : "=r"(extreme) : "r"(a), "r"(b))
  if constexpr (is_same<T, bf16> && GREATER) EXTREME("max.NaN.bf16x2");
  else if constexpr (is_same<T, bf16>) EXTREME("min.NaN.bf16x2");
  else if constexpr (GREATER) EXTREME("max.NaN.f16x2");
  else EXTREME("min.NaN.f16x2");
#undef EXTREME
  // Only two zeros can be equal and yet differ, and both types have the same ones.
  asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(equal) : "r"(a), "r"(b));
  return b & equal | extreme & ~equal;
}

// Sets each half whose magnitude is less in `a` than in `b`. It serves both types while `b` is finite as a float16.
inline u32 are_smaller(u32 a, u32 b) {
  asm("{ .reg .b32 size; abs.f16x2 size, %0; set.lt.u32.f16x2 %0, size, %1; }" : "+r"(a) : "r"(b));
  return a;
}

// a & b | c in one instruction. With two constants, the compiler takes two.
inline u32 and_or(u32 a, u32 b, u32 c) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// These two are good to 2 ulp and 1 ulp, and take subnormal numbers for zero.
inline float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
inline float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline u32 round_to_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

// d += a * b for 16 x 8 outputs, 16 deep for the half types and 8 deep for float, which stands for TF32.
template <class T> __forceinline__ void mma(float (&d)[4], uint4 a, uint2 b) {
#define MMA(SHAPE, TYPE)                                                                              \
  asm("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE ".f32"                                  \
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                        \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (is_same<T, bf16>) MMA("m16n8k16", "bf16");
  else if constexpr (is_same<T, f16>) MMA("m16n8k16", "f16");
  else MMA("m16n8k8", "tf32");
#undef MMA
}

// The same, 8 deep for the half types.
template <Half T> __forceinline__ void mma(float (&d)[4], uint2 a, u32 b) {
#define MMA(TYPE)                                                                                                   \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." TYPE "." TYPE ".f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"     \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a.x), "r"(a.y), "r"(b))
  if constexpr (is_same<T, bf16>) MMA("bf16");
  else MMA("f16");
#undef MMA
}

// ---- Global memory. What is not `wanted` loads as zero or is not stored, and then its address may be anything.

// `a * b` bytes beyond p. Opaque, or the compiler keeps a 64-bit offset for every copy and spills.
template <class T> T* stepped(T* p, auto a, auto b) {
  if constexpr (sizeof(a * b) == 4) asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(p) : "r"(a), "r"(b));
  else asm("mad.lo.s64 %0, %1, %2, %0;" : "+l"(p) : "l"(i64(a)), "l"(i64(b)));
  __builtin_assume(__isGlobal(p));
  return p;
}

// Replaces `bits` by the BYTES at `from`, up to 4, or leaves them alone.
template <int BYTES> __forceinline__ void reload_if(u32& bits, const void* from, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u%3 %0, [%1]; }"
               : "+r"(bits) : "l"(from), "r"(u32(wanted)), "n"(8 * BYTES));
}

// Stays where it is written, while the compiler sinks an ordinary load to just before its use.
// With ONCE, 16 bytes that will not be read again pass L1 by.
template <int N, bool ONCE = false, class T> __forceinline__ Vector<T, N> load_if(const T* from, bool wanted) {
  constexpr int BYTES = sizeof(T) * N;
#define LOAD(HINTS)                                                                                        \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global" HINTS ".v4.u32 {%0,%1,%2,%3}, [%4]; }" \
               : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w) : "l"(from), "r"(u32(wanted)))
  if constexpr (BYTES == 16) {
    uint4 bits = {};
    if constexpr (ONCE) LOAD(".L1::no_allocate.L2::128B");
    else LOAD(".nc");
    return bit_cast<Vector<T, N>>(bits);
  } else if constexpr (BYTES == 8) {
    u64 bits = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u64 %0, [%1]; }"
                 : "+l"(bits) : "l"(from), "r"(u32(wanted)));
    return bit_cast<Vector<T, N>>(bits);
  } else {
    u32 bits = 0;
    reload_if<BYTES>(bits, from, wanted);
    return from_word<Vector<T, N>>(bits);
  }
#undef LOAD
}

// With no branch around it, so that the work before several such stores is interleaved.
template <class V> __forceinline__ void store_if(void* to, V value, bool wanted) {
#define STORE(TYPE, VALUE, ...)                                                                \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p st.global." TYPE " [%0], " VALUE "; }" \
               ::"l"(to), "r"(u32(wanted)), __VA_ARGS__ : "memory")
  u32 w[4] = {};
  memcpy(w, &value, sizeof(V));
  if constexpr (sizeof(V) == 16) STORE("v4.u32", "{%2,%3,%4,%5}", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  else if constexpr (sizeof(V) == 8) STORE("v2.u32", "{%2,%3}", "r"(w[0]), "r"(w[1]));
  else if constexpr (sizeof(V) == 4) STORE("u32", "%2", "r"(w[0]));
  else STORE("u%3", "%2", "h"(u16(w[0])), "n"(8 * sizeof(V)));
#undef STORE
}

inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// With REUSED, other blocks will soon want the same bytes from L1.
template <int BYTES, bool REUSED = false> void copy_async(u32 to, const void* from, bool wanted) {
  if constexpr (BYTES == 16 && !REUSED)  // the only size that may bypass L1
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
                 ::"r"(to), "l"(from), "r"(u32(wanted)) : "memory");
  else
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p; }"
                 ::"r"(to), "l"(from), "r"(u32(wanted)), "n"(BYTES) : "memory");
}

// Copies `bytes`, and fills the rest of BYTES with zeros.
template <int BYTES = 16> void copy_async_part(u32 to, const void* from, u32 bytes) {
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 ::"r"(to), "l"(from), "r"(bytes), "n"(BYTES) : "memory");
}

inline void commit_copies() {
  if constexpr (ARCH >= 80) asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int PENDING> void wait_for_copies() {
  if constexpr (ARCH >= 80) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// ---- Shared memory

// 1024-byte aligned, as the 128-byte swizzle needs, in a kernel with no static shared memory.
// Called by whole warps: without the shuffle, ptxas rebuilds the address from a slow special register in loops.
inline u32 dynamic_shared() {
  extern __shared__ __align__(1024) u8 dynamic_bytes[];
  return __shfl_sync(ALL_LANES, u32(__cvta_generic_to_shared(dynamic_bytes)), 0);
}

template <class V> V& shared_at(u32 address) { return *static_cast<V*>(__cvta_shared_to_generic(address)); }

// Where byte `offset` of a tile with lines of SPAN bytes (32, 64 or 128) is kept, so that 16 bytes of each of
// eight lines lie in different banks.
template <int SPAN> constexpr u32 swizzle(u32 offset) { return offset ^ (offset >> 3 & (SPAN - 16)); }

// Four 8x8 matrices; lane l supplies the address of line l % 8 of matrix l / 8.
template <bool TRANSPOSE> uint4 load_matrices(u32 line_address) {
  uint4 m;
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(line_address) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(line_address) : "memory");
  return m;
}

// Two of them, whose addresses come from the first 16 lanes.
inline uint2 load_two_matrices(u32 line_address) {
  uint2 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
               : "=r"(m.x), "=r"(m.y) : "r"(line_address) : "memory");
  return m;
}
