// What every attention kernel shares: the operands, the band, the scores and the running softmax.
//
// A plane is one head of keys in one sequence. Its lines are the keys, or the queries of the whole group, which take
// turns head by head: so the heads of a group share every load of keys and values.
// A warp owns 16 lines, and keeps their scores and sums as the tensor cores do: of each 8 columns, lane l has
// 2(l % 4) and the next, first in line l / 4 and then 8 lines further down.
// Requires: at most 2^29 lines in a plane.
#pragma once
#include "schedule.cuh"

constexpr float LOG2_E = 1.4426950408889634f, MASKED = -0x1p100f;

// A greater shift of the exponents is rounded so coarsely that it spoils the weights, and in the end overflows them.
// The maximum is then subtracted from the scores first.
constexpr float MOST_SHIFT = 0x1p10f;

// Where a lane's element i lies: in which of its two lines, and in which column.
constexpr int half_of(int i) { return i / 2 % 2; }
inline int column_of(int i) { return lane_id() % 4 * 2 + i / 4 * 8 + i % 2; }

// Combines the values of the four lanes that share a line.
template <class V> __forceinline__ V across_line(V value, auto join) {
  value = join(value, shuffle_xor(value, 1));
  return join(value, shuffle_xor(value, 2));
}

// Among the four lanes of a line, word i of lane j changes places with word j of lane i.
__forceinline__ void transpose_words(u32 (&words)[4]) {
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const int distance = 1 + n / 2, low = n % 2 * (3 - distance), high = low + distance;
    const bool is_high = lane_id() & distance;
    const u32 other = shuffle_xor(is_high ? words[low] : words[high], distance);
    words[low] = is_high ? other : words[low], words[high] = is_high ? words[high] : other;
  }
}

struct Plane { int batch, head; };
struct Span { int first, end; };

// An array [batch, heads, length, features].
template <class T_, bool GROUPED> struct Heads {
  using T = T_;
  T* data;
  i64 batch_stride, head_stride, member_stride, line_stride, step;
  Divisor group;
  int features, is_aligned;  // whether every line consists of aligned vectors of 8 elements

  struct Lines {
    using T = T_;
    const Heads& heads;
    T* first;

    __forceinline__ T* operator[](u32 line) const {
      const u32 member = GROUPED ? heads.group.peel(line) : 0;
      return first + line * heads.line_stride + member * heads.member_stride;
    }
  };

  __forceinline__ Lines open(Plane plane) const {
    return {*this, data + plane.batch * batch_stride + plane.head * head_stride};
  }
};

struct Unmasked { u8 unused; };

// With FOLDS there is no mask and the scale is positive, so it can wait for the multiply-add of the exponent.
template <class T_, bool GROUPED_, class Mask_, bool FOLDS_> struct Attended {
  using T = T_;
  using Real = Wide<T>;
  using Mask = Mask_;
  static constexpr bool GROUPED = GROUPED_, FOLDS = FOLDS_, HAS_MASK = !is_same<Mask, Unmasked>;

  Heads<T, GROUPED> q;
  Heads<T, false> k, v;
  Heads<Mask, GROUPED> mask;
  Scalar<Real> scale;
  Divisor heads;
  TileOrder order;  // planes by tiles of lines
  int queries, keys;
  int lower, upper;  // query i meets the keys from i + lower to just before i + upper
  int last_tile, is_reversed;

  struct Task { Plane plane; int first, split; };

  template <int LINES> __forceinline__ Task task(u32 index) const {
    const Tile tile = order[index];
    int batch = tile.m;
    const int head = heads.peel(batch);
    return {{batch, head}, (is_reversed ? last_tile - tile.n : tile.n) * LINES, tile.split};
  }

  __forceinline__ int group() const { return GROUPED ? q.group.value : 1; }
  template <bool OF_KEYS> __forceinline__ int lines() const { return OF_KEYS ? keys : queries * group(); }

  // The lines of the other side that any of `count` lines from `first` on meets.
  template <bool OF_KEYS> __forceinline__ Span band(int first, int count) const {
    int last = min(first + count, lines<OF_KEYS>()) - 1;
    first = min(first, last);
    if constexpr (OF_KEYS) return {max(first + 1 - upper, 0) * group(), min(max(last + 1 - lower, 0), queries) * group()};
    if constexpr (GROUPED) q.group.peel(first), q.group.peel(last);
    return {max(first + lower, 0), min(last + upper, keys)};
  }

  // exp(score - maximum), for a maximum that has been through shift().
  __forceinline__ Real shift(Real maximum) const { return FOLDS ? maximum * (scale.value * LOG2_E) : maximum; }
  __forceinline__ Real weight(Real score, Real shift) const {
    if constexpr (FOLDS) return approximate_exp2(fmaf(score, scale.value * LOG2_E, -shift));
    else if constexpr (Half<T>) return approximate_exp2((score - shift) * LOG2_E);
    else return exp(score - shift);
  }
};

// Turns a lane's products into scores. Its own lines are keys or queries, and its columns are the others.
template <class A, bool OF_KEYS> struct Scorer {
  using Real = typename A::Real;
  using Mask = typename A::Mask;
  const A& attended;
  decltype(attended.mask.open({})) mask;
  int line;
  Span bands[2];

  __forceinline__ Scorer(const A& attended, Plane plane, int line)
      : attended(attended), mask(attended.mask.open(plane)), line(line),
        bands{attended.template band<OF_KEYS>(line, 1), attended.template band<OF_KEYS>(line + 8, 1)} {}

  static __forceinline__ Real masked(Real score, Mask entry) {
    if constexpr (is_same<Mask, u8>) {
      return entry ? score : MASKED;
    } else {
      score += widen(entry);
      return score < MASKED ? MASKED : score;
    }
  }

  template <int COUNT> __forceinline__ void apply_mask(Real (&scores)[COUNT], int first) const {
    const int last = attended.template lines<OF_KEYS>() - 1, own[] = {min(line, last), min(line + 8, last)};
    const int end = attended.template lines<!OF_KEYS>();
    // A load costs a cycle for each line of the mask that it touches. So lanes take 8 entries each, and trade pairs.
    if constexpr (!OF_KEYS && sizeof(Mask) <= 2 && COUNT % 16 == 0) {
      if (mask.heads.is_aligned && first % 8 == 0) {
#pragma unroll
        for (int n = 0; n < COUNT / 8; ++n) {
          const int key = first + n / 2 * 32 + lane_id() % 4 * 8;
          const auto pairs = bit_cast<Vector<Bits<Vector<Mask, 2>>, 4>>(load_if<8>(mask[own[n % 2]] + key, key < end));
          u32 words[] = {pairs[0], pairs[1], pairs[2], pairs[3]};
          transpose_words(words);
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            Real& score = scores[n / 2 * 16 + n % 2 * 2 + i / 2 * 4 + i % 2];
            score = masked(score, from_word<Mask>(words[i / 2] >> i % 2 * 8 * sizeof(Mask)));
          }
        }
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const int other = first + column_of(i), query = OF_KEYS ? other : own[half_of(i)];
      const int key = OF_KEYS ? own[half_of(i)] : other;
      scores[i] = masked(scores[i], load_if<1>(mask[query] + key * mask.heads.step, other < end)[0]);
    }
  }

  template <int COUNT> __forceinline__ void operator()(Real (&scores)[COUNT], int first) const {
    if constexpr (!A::FOLDS)
#pragma unroll
      for (Real& score : scores) score *= attended.scale.value;
    if constexpr (A::HAS_MASK) apply_mask(scores, first);
    const bool is_on_edge = first < bands[1].first || first + 2 * COUNT > bands[0].end;
    if (!__any_sync(ALL_LANES, is_on_edge)) return;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const Span band = bands[half_of(i)];
      const bool is_inside = u32(first + column_of(i) - band.first) < u32(band.end - band.first);
      scores[i] = is_inside ? scores[i] : least<Real>();
    }
  }
};

template <class Real, int COUNT> __forceinline__ void rescale(Real (&sums)[COUNT], Vector<Real, 2> factors) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) sums[i] *= factors[half_of(i)];
}

// Weights as the left operand of the tensor cores, whose layout is that of their sums.
template <int COUNT> struct Packed {
  u32 words[COUNT / 2];
  __forceinline__ uint4 at(int k) const { return {words[k / 4], words[k / 4 + 1], words[k / 4 + 2], words[k / 4 + 3]}; }
};

template <Half T, int COUNT> __forceinline__ Packed<COUNT> packed(const float (&weights)[COUNT]) {
  Packed<COUNT> result;
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i) result.words[i] = pack<T>(weights[2 * i], weights[2 * i + 1]);
  return result;
}

// Rounds and stores a lane's sums of lines `line` and `line + 8`, if those come before `end`.
template <class Lines, class Real, int COUNT>
__forceinline__ void store_lines(Lines lines, int line, int end, const Real (&sums)[COUNT]) {
  using T = typename Lines::T;
  T* const to[] = {lines[line], lines[line + 8]};
  const int features[] = {line < end ? lines.heads.features : 0, line + 8 < end ? lines.heads.features : 0};
  if constexpr (Half<T>) {
    if (lines.heads.is_aligned) {
      const Packed<COUNT> pairs = packed<T>(sums);
#pragma unroll
      for (int n = 0; n < COUNT / 8; ++n) {
        const int half = n % 2, column = n / 2 * 32 + lane_id() % 4 * 8;
        const u32* const first = pairs.words + n / 2 * 8 + half;
        u32 words[] = {first[0], first[2], first[4], first[6]};
        transpose_words(words);
        store_if(to[half] + column, uint4{words[0], words[1], words[2], words[3]}, column < features[half]);
      }
      return;
    }
  }
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    store_if(to[half_of(i)] + column_of(i), narrow<T>(sums[i]), column_of(i) < features[half_of(i)]);
}

// Where a forward kernel writes. Without statistics, their `data` is null.
template <class T, bool GROUPED> struct Attention {
  Heads<T, GROUPED> result;
  Heads<Wide<T>, GROUPED> statistics;
};

// The softmax of a lane's two lines, over the columns so far.
template <class A> struct Softmax {
  using Real = typename A::Real;
  // Finite, so that a line which has met no key yet has weights of zero rather than NaN.
  static constexpr Real LEAST = A::FOLDS ? MASKED : -3e38f;

  const A& attended;
  Real maxima[2] = {LEAST, LEAST}, totals[2] = {};  // the totals of this lane's columns alone

  // Turns scores into weights, and returns by how much the earlier weights have shrunk.
  template <int COUNT> __forceinline__ Vector<Real, 2> absorb(Real (&scores)[COUNT]) {
    const auto larger = [](Real x, Real y) { return fmax(x, y); };
    Real shifts[2];
    const auto factors = make_vector<2>([&](int half) {
      const Real* const mine = scores + 2 * half;
      const Real before = maxima[half];
      Real even = before, odd = mine[1];
#pragma unroll
      for (int i = 0; i < COUNT; i += 4) even = larger(even, mine[i]), odd = larger(odd, mine[i + 1]);
      maxima[half] = across_line(larger(even, odd), larger);
      shifts[half] = attended.shift(maxima[half]);
      return attended.weight(before - maxima[half], 0);
    });
    if constexpr (A::FOLDS)
      if (__builtin_expect(__any_sync(ALL_LANES, fmaxf(fabsf(shifts[0]), fabsf(shifts[1])) > MOST_SHIFT), 0)) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) scores[i] -= maxima[half_of(i)];
        shifts[0] = shifts[1] = 0;
      }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Real* const mine = scores + 2 * half;
      totals[half] *= factors[half];
#pragma unroll
      for (int i = 0; i < COUNT; i += 4) {
        mine[i] = attended.weight(mine[i], shifts[half]), mine[i + 1] = attended.weight(mine[i + 1], shifts[half]);
        totals[half] += mine[i] + mine[i + 1];
      }
    }
    return factors;
  }

  template <int COUNT> __forceinline__ void finish(Real (&sums)[COUNT], const auto& outputs, Plane plane, int line) const {
    const int end = attended.template lines<false>();
    rescale(sums, make_vector<2>([&](int half) {
      const Real total = across_line(totals[half], [](Real x, Real y) { return x + y; });
      const Real maximum = A::FOLDS ? maxima[half] * attended.scale.value : maxima[half];
      store_if(outputs.statistics.open(plane)[line + 8 * half] + lane_id() % 2, lane_id() % 2 ? total : maximum,
               outputs.statistics.data && lane_id() % 4 < 2 && line + 8 * half < end);
      // A split may hold none of a line's keys.
      if constexpr (Half<typename A::T>) return total == 0 ? 0 : approximate_reciprocal(total);
      else return total == 0 ? 0 : 1 / total;
    }));
    store_lines(outputs.result.open(plane), line, end, sums);
  }
};
