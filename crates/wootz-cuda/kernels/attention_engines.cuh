// The engines of attention_tiled.cuh, which fetch blocks of lines and multiply them. attention_wgmma.cuh has a third.
//
//   fetch(block)                     starts to copy a block to its place in shared memory
//   publish<PENDING>()               waits for all but the last groups of copies, and for the block's threads
//   dot(scores, own, other)          starts scores = own x transposed other
//   accumulate(sums, weights, other) starts sums += weights x other
//   await<PENDING>(sums)             waits for all but the last products, and so for these sums
// Edges: lines beyond a block's end, and features beyond a line's, count as zero.
#pragma once
#include "attention.cuh"
#include "multistage_steps.cuh"

// A block of threads owns M lines, and meets N others at a time. DEPTH and WIDTH are the padded features.
template <class T_, int WARPS_, int N_, int DEPTH_, int WIDTH_, int STAGES_, int RESIDENT_> struct Blocking {
  using T = T_;
  static constexpr int WARPS = WARPS_, THREADS = 32 * WARPS, RESIDENT = RESIDENT_, M = 16 * WARPS, N = N_;
  static constexpr int DEPTH = DEPTH_, WIDTH = WIDTH_, STAGES = STAGES_;
};

template <int LINES_, int FEATURES_, class Lines> struct Block {
  static constexpr int LINES = LINES_, FEATURES = FEATURES_;
  Lines lines;
  Span span;
  u32 address;
};

// Any type and any strides, by multiply-adds. Nothing is fetched ahead: each product passes its operands through
// shared memory N features at a time, so that the widest lines fit the smallest card.
template <class C> struct PlainEngine : C {
  using Real = Wide<typename C::T>;
  using Four = Vector<Real, 4>;
  static constexpr int N = C::N, ELEMENT_BYTES = 0;
  using Line = Real[N + 4];  // padded against bank conflicts
  struct alignas(16) Operands { Line left[C::M], right[N]; };

  static __forceinline__ Operands& operands() {
    __shared__ Operands both;
    return both;
  }
  static int line() { return threadIdx.x / 32 * 16 + lane_id() / 4; }
  static __forceinline__ Four four(const Real& first) { return reinterpret_cast<const Four&>(first); }

  static void fetch(auto) {}
  template <int> static void publish() { __syncthreads(); }
  template <int> static void await(auto&) {}

  template <class B> static __forceinline__ void stage(Line* to, const B& block, int first_feature) {
    constexpr int AHEAD = 16, PER_LINE = N / 32;
    static_assert(B::LINES * N % (AHEAD * C::THREADS) == 0 || B::LINES * N < AHEAD * C::THREADS);
    constexpr int COUNT = lesser(AHEAD, B::LINES * N / C::THREADS);
#pragma unroll 1
    for (int first = threadIdx.x / 32; first < B::LINES; first += COUNT / PER_LINE * C::WARPS) {
      typename C::T values[COUNT];
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const int line = block.span.first + first + i / PER_LINE * C::WARPS;
        const int feature = first_feature + i % PER_LINE * 32 + lane_id();
        const bool exists = line < block.span.end && feature < block.lines.heads.features;
        values[i] = load_if<1>(block.lines[line] + feature * block.lines.heads.step, exists)[0];
      }
#pragma unroll
      for (int i = 0; i < COUNT; ++i) to[first + i / PER_LINE * C::WARPS][i % PER_LINE * 32 + lane_id()] = widen(values[i]);
    }
  }

  static __forceinline__ void dot(Real (&scores)[N / 2], const auto& own, const auto& other) {
    auto& [left, right] = operands();
#pragma unroll
    for (Real& score : scores) score = 0;
#pragma unroll 1
    for (int feature = 0; feature < own.lines.heads.features; feature += N) {
      stage(left, own, feature), stage(right, other, feature);
      __syncthreads();
#pragma unroll 1
      for (int k = 0; k < min(N, own.lines.heads.features - feature); k += 4)
#pragma unroll
        for (int i = 0; i < N / 2; ++i) {
          const Four x = four(left[line() + 8 * half_of(i)][k]), y = four(right[column_of(i)][k]);
#pragma unroll
          for (int j = 0; j < 4; ++j) scores[i] = multiply_add(x[j], y[j], scores[i]);
        }
      __syncthreads();
    }
  }

  template <int COUNT>
  static __forceinline__ void accumulate(Real (&sums)[COUNT], const Real (&weights)[N / 2], const auto& other) {
    Line *const left = operands().left, *const right = operands().right;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) left[line() + 8 * half_of(i)][column_of(i)] = weights[i];
    unrolled<2 * COUNT / N>([&]<int part>() {
      stage(right, other, part * N);
      __syncthreads();
#pragma unroll 1
      for (int k = 0; k < N; k += 4)
#pragma unroll
        for (int n = 0; n < 2 * N; ++n) {
          const int j = n / (N / 2), i = n % (N / 2);
          const auto two = reinterpret_cast<const Vector<Real, 2>&>(right[k + j][column_of(i - i % 2)]);
          Real& sum = sums[part * N / 2 + i];
          sum = multiply_add(four(left[line() + 8 * half_of(i)][k])[j], two[i % 2], sum);
        }
      __syncthreads();
    });
  }
};

// Half types whose lines are aligned vectors, by cp.async and mma.sync.
// In shared memory a block is [feature / 64][line][feature % 64] under the 128-byte swizzle.
template <class C> struct MmaEngine : C {
  using T = typename C::T;
  static constexpr int N = C::N, ELEMENT_BYTES = 2;
  template <class B> using AlongLines = SwizzledTile<B::LINES, B::FEATURES, true>;

  static constexpr int low_bit(int quarter) { return quarter % 2; }
  static constexpr int high_bit(int quarter) { return quarter / 2; }

  template <class B> static __forceinline__ void fetch(const B& block) {
    constexpr int LINE_STEP = C::THREADS / 8;
    static_assert(B::LINES % LINE_STEP == 0);
    const int line = threadIdx.x / 8, feature = threadIdx.x % 8 * 8;
    const u32 first = AlongLines<B>::offset(line, feature);
#pragma unroll
    for (int down = 0; down < B::LINES; down += LINE_STEP) {
      const T* const from = block.lines[block.span.first + line + down] + feature;
      const int features = block.span.first + line + down < block.span.end ? block.lines.heads.features : 0;
#pragma unroll
      for (int across = 0; across < B::FEATURES; across += 64)
        copy_async<16>(block.address + AlongLines<B>::moved(first, down, across), from + across, feature + across < features);
    }
  }

  template <int PENDING> static void publish() { wait_for_copies<PENDING>(), __syncthreads(); }
  template <int> static void await(auto&) {}

  template <int COUNT> static __forceinline__ void multiply(float* sums, uint4 a, const uint4 (&b)[COUNT]) {
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
      mma<T>(reinterpret_cast<float(&)[4]>(sums[8 * j]), a, uint2{b[j].x, b[j].y});
      mma<T>(reinterpret_cast<float(&)[4]>(sums[8 * j + 4]), a, uint2{b[j].z, b[j].w});
    }
  }

  template <class Own, class Other>
  static __forceinline__ void dot(float (&scores)[N / 2], const Own& own, const Other& other) {
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int k = 0; k < Own::FEATURES; k += 16) {
      uint4 a[1], b[N / 16];
      AlongLines<Own>::read(a, own.address, threadIdx.x / 32 * 16, k, low_bit, high_bit);
      AlongLines<Other>::read(b, other.address, 0, k, high_bit, low_bit);
      multiply(scores, a[0], b);
    }
  }

  template <int COUNT>
  static __forceinline__ void accumulate(float (&sums)[COUNT], const float (&weights)[N / 2], const auto& other) {
    const Packed<N / 2> a = packed<T>(weights);
#pragma unroll
    for (int k = 0; k < N; k += 16)
#pragma unroll
      for (int panel = 0; panel < COUNT / 32; ++panel) {
        uint4 b[4];
        SwizzledTile<64, N, false>::read(b, other.address + panel * N * 128, 0, k, high_bit, low_bit);
        multiply(sums + 32 * panel, a.at(k), b);
      }
  }
};
