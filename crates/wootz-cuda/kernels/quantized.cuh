// Packed weights, and how they become numbers. quantized_gemv.cuh and quantized_tiles.cuh multiply by them.
//
// A line of a packed matrix is read in runs: the codes of a few whole words, which share one scale.
// Edges:    a run that is not wanted has zeros for its codes and its scale, which unpack as zeros in every mode.
// Numerics: a weight is code * scale + bias, rounded once.
// Layout:   the host writes `QuantizedBatch` field by field (see quantized/weights.rs).
#pragma once
#include "schedule.cuh"

enum class Mode { Affine, Mxfp4, Mxfp8, Nvfp4 };

// The small floats are float16 with fewer bits and another exponent bias, subnormal numbers included.
inline float from_e2m1(u32 code) { return widen(f16{u16((code & 8) << 12 | (code & 7) << 9)}) * 16384; }
inline float from_e4m3(u32 code) {
  return widen(f16{u16((code & 127) == 127 ? 0x7fff : (code & 128) << 8 | (code & 127) << 7)}) * 256;
}
inline float from_e8m0(u32 code) { return __uint_as_float(code ? code << 23 : 1 << 22); }

// Written so, it costs nothing: an instruction on pairs can read either half of a register twice.
template <Half T> u32 twice(T x) {
  u32 pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(x.bits));
  return pair;
}

// Pair `i` of the affine codes in a word, as weights. Conversions are too slow to keep up with memory. Instead a code
// becomes the low bits of a number whose last place is worth 1, and that number's leading bit is subtracted.
template <Half T, int BITS> __forceinline__ u32 affine_pair(u32 word, int i, u32 scales, u32 biases) {
  constexpr u32 BOTH = 0x10001, SIGNS = 0x8000 * BOTH;
  constexpr u32 ONE = (is_same<T, bf16> ? 0x3f80 : 0x3c00) * BOTH, LEAD = (is_same<T, bf16> ? 0x4300 : 0x6400) * BOTH;
  const u32 led = BITS == 4 ? and_or(__byte_perm(word, word >> 4, 0x400 + 0x101 * i), 15 * BOTH, LEAD)
                            : __byte_perm(word, LEAD, 0x5150 + 0x202 * i);
  if constexpr (BITS == 8 && is_same<T, bf16>) {
    // The eighth bit lands in the exponent: `led` is 128 + code below 128, and 2 * code from there on.
    constexpr u32 MINUS_HALF = 0xbf00 * BOTH;
    const u32 negated = multiply_add_pairs<T>(led, MINUS_HALF, rectified_multiply_add_pairs(led, MINUS_HALF, LEAD));
    return multiply_add_pairs<T>(negated, scales ^ SIGNS, biases);
  } else {
    return multiply_add_pairs<T>(multiply_add_pairs<T>(led, ONE, LEAD ^ SIGNS), scales, biases);
  }
}

// Codes of BITS bits that unpack to T, and are loaded WIDTH aligned words at a time.
template <class T_, Mode MODE, int BITS, int WIDTH> struct Format {
  using T = T_;
  static constexpr bool AFFINE = MODE == Mode::Affine;
  static constexpr bool NIBBLES = AFFINE && BITS == 4;
  using Scale = Either<AFFINE, T, u8>;
  static constexpr int RUN = BITS == 8 || MODE == Mode::Nvfp4 ? 16 : 32, WORDS = RUN * BITS / 32;

  struct Scaling { Scale scale, bias; };

  struct Codes {
    Vector<u32, WIDTH> vectors[WORDS / WIDTH];

    static __forceinline__ Codes load(const u32* line, u32 run, bool wanted) {
      Codes codes;
#pragma unroll
      for (int i = 0; i < WORDS / WIDTH; ++i)
        codes.vectors[i] = load_if<WIDTH, true>(line + run * WORDS + i * WIDTH, wanted);
      return codes;
    }

    __forceinline__ u32 word(int i) const { return vectors[i / WIDTH][i % WIDTH]; }
    __forceinline__ u32 operator[](int i) const {
      const int first = i * BITS / 32, last = (i * BITS + BITS - 1) / 32;
      return __funnelshift_r(word(first), word(last), i * BITS % 32) & (1 << BITS) - 1;
    }

    __forceinline__ float weight(int i, Scaling by) const {
      const u32 code = (*this)[i];
      if constexpr (AFFINE) return fmaf(__uint_as_float(0x4b000000 | code) - 0x1p23f, widen(by.scale), widen(by.bias));
      else if constexpr (MODE == Mode::Nvfp4) return from_e2m1(code) * from_e4m3(by.scale);
      else return (BITS == 4 ? from_e2m1(code) : from_e4m3(code)) * from_e8m0(by.scale);
    }

    // The weights from 8 * i on.
    __forceinline__ Vector<T, 8> eight(int i, Scaling by) const {
      if constexpr (AFFINE && Half<T> && ARCH >= 80 && (BITS == 4 || BITS == 8)) {
        constexpr int PAIRS = 16 / BITS;
        const u32 scales = twice(by.scale), biases = twice(by.bias);
        return bit_cast<Vector<T, 8>>(make_vector<4>([&](int j) {
          return affine_pair<T, BITS>(word((4 * i + j) / PAIRS), j % PAIRS, scales, biases);
        }));
      } else {
        return rounded<T>(make_vector<8>([&](int j) { return weight(8 * i + j, by); }));
      }
    }
  };
};

template <class F> struct Run {
  typename F::Codes codes;
  typename F::Scaling scaling;

  __forceinline__ float operator[](int i) const { return codes.weight(i, scaling); }
  __forceinline__ auto eight(int i) const { return codes.eight(i, scaling); }
};

template <class F> struct QuantizedMatrix {
  const u32* codes;
  const typename F::Scale *scales, *biases;
  i64 code_pitch, scale_pitch;  // in bytes
  u32 lines, length, group_shift;

  __forceinline__ const u32* codes_of(u32 line) const { return stepped(codes, code_pitch, line); }

  __forceinline__ typename F::Scaling scaling(u32 line, u32 group, bool wanted) const {
    const auto read = [&](const auto* all) { return load_if<1>(stepped(all + group, scale_pitch, line), wanted)[0]; };
    if constexpr (F::AFFINE) return {read(scales), read(biases)};
    else return {read(scales)};
  }

  // The run that starts `along` weights into a line, or zeros outside the matrix.
  __forceinline__ Run<F> run(u32 line, u32 along, bool wanted) const {
    wanted &= line < lines & along < length;
    return {F::Codes::load(codes_of(line), along / F::RUN, wanted), scaling(line, along >> group_shift, wanted)};
  }
};

template <class F, int BATCH_RANK> struct QuantizedBatch {
  QuantizedMatrix<F> first;
  Batches<BATCH_RANK> of_codes, of_scales;

  __forceinline__ QuantizedMatrix<F> operator[](int batch) const {
    QuantizedMatrix<F> matrix = first;
    const i64 offset = of_scales.offset(batch);
    matrix.codes += of_codes.offset(batch), matrix.scales += offset, matrix.biases += offset;
    return matrix;
  }
};
