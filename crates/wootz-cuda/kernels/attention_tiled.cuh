// Attention and its gradient on any engine (attention_engines.cuh), with masks, bands and grouped heads.
// Work:     a block owns M lines of a plane, and walks through the lines of the other side that their band meets.
//           The gradient takes one launch that owns queries, for dq, and one that owns keys, for dk and dv.
// Cost:     seven products for the gradient, where atomic sums of dq would need five.
// Edges:    any lengths, and any features up to the engine's DEPTH and WIDTH.
// Numerics: every sum belongs to one thread and runs over rising lines, so every run gives the same bits.
#pragma once
#include "attention_engines.cuh"

// A block's shared memory: its own lines, then a ring of the others. Each side has lines of DEPTH and of WIDTH.
template <class E, bool OWNS_WIDTH> struct Walk {
  static constexpr int DEPTH_BYTES = E::DEPTH * E::ELEMENT_BYTES, WIDTH_BYTES = E::WIDTH * E::ELEMENT_BYTES;
  static constexpr int RING = E::M * (DEPTH_BYTES + OWNS_WIDTH * WIDTH_BYTES);
  static constexpr int STAGE_BYTES = E::N * (DEPTH_BYTES + WIDTH_BYTES), BYTES = RING + E::STAGES * STAGE_BYTES;
  u32 base = dynamic_shared();

  template <bool IS_WIDTH, class Lines> __forceinline__ auto own(Lines lines, Span span) const {
    const Block<E::M, IS_WIDTH ? E::WIDTH : E::DEPTH, Lines> block = {lines, span, base + IS_WIDTH * E::M * DEPTH_BYTES};
    if constexpr (OWNS_WIDTH || !IS_WIDTH) E::fetch(block);
    return block;
  }

  // Calls visit(deep, wide) for each N lines of `span`, after a barrier.
  template <class Lines> __forceinline__ void for_each(Lines deep, Lines wide, Span span, auto visit) const {
    const auto with_blocks = [&](int first, u32 stage, auto body) {
      const u32 address = base + RING + stage * STAGE_BYTES;
      body(Block<E::N, E::DEPTH, Lines>{deep, {first, span.end}, address},
           Block<E::N, E::WIDTH, Lines>{wide, {first, span.end}, address + E::N * DEPTH_BYTES});
    };
    u32 reading = 0, writing = 0;
#pragma unroll 1
    for (int ahead = span.first; ahead < span.end + (E::STAGES - 1) * E::N; ahead += E::N) {
      const int first = ahead - (E::STAGES - 1) * E::N;
      // One barrier both publishes the stage to read and frees the one to write.
      if (first >= span.first) E::template publish<E::STAGES - 2>();
      if (ahead < span.end) with_blocks(ahead, writing, [](auto x, auto y) { E::fetch(x), E::fetch(y); });
      commit_copies();
      writing = (writing + 1) % E::STAGES;
      if (first < span.first) continue;
      with_blocks(first, reading, visit);
      reading = (reading + 1) % E::STAGES;
    }
    wait_for_copies<0>();  // if the span is empty, the block's own lines are still landing
  }
};

// With several splits, each takes a part of the band, and writes to a batch of its own for MergeSplits.
template <class E, class A, class Result, int SHARED_BYTES> struct Forward {
  using Real = typename A::Real;
  static constexpr int THREADS = E::THREADS, RESIDENT = E::RESIDENT;
  static_assert(SHARED_BYTES >= Walk<E, false>::BYTES);

  A attended;
  Attention<Result, A::GROUPED> outputs;
  int batches, split_keys;

  __forceinline__ void run() const {
    const auto task = attended.template task<E::M>(blockIdx.x);
    const int line = task.first + threadIdx.x / 32 * 16 + lane_id() / 4;
    Span keys = attended.template band<false>(task.first, E::M);
    keys.first += task.split * split_keys;
    keys.end = keys.first + max(min(keys.end - keys.first, split_keys), 0);

    const Walk<E, false> walk;
    const auto q = walk.template own<false>(attended.q.open(task.plane), {task.first, attended.template lines<false>()});
    const Scorer<A, false> score(attended, task.plane, line);
    Softmax<A> softmax = {attended};
    Real sums[E::WIDTH / 2] = {};
    walk.for_each(attended.k.open(task.plane), attended.v.open(task.plane), keys, [&](auto k, auto v) {
      Real scores[E::N / 2];
      E::dot(scores, q, k);
      E::template await<0>(scores);
      score(scores, k.span.first);
      rescale(sums, softmax.absorb(scores));
      E::accumulate(sums, scores, v);
      E::template await<0>(sums);
    });
    softmax.finish(sums, outputs, {task.split * batches + task.plane.batch, task.plane.head}, line);
  }
};

// Either launch of the gradient, as they mirror each other. With DEEP it writes dq or dk, and with WIDE dv.
template <class E, class A, bool OF_KEYS, bool DEEP, bool WIDE, int SHARED_BYTES> struct Backward {
  using T = typename A::T;
  using Real = typename A::Real;
  static constexpr int THREADS = E::THREADS, RESIDENT = E::RESIDENT, N = E::N;

  // What is known of each query. With FOLDS, the shift divides by the total too, and the third fact is a maximum that
  // is too vast to be part of it, or zero.
  enum Fact { SHIFT, ROW_SUM, RECIPROCAL, FACTS, VAST_MAXIMUM = RECIPROCAL };
  struct Facts { Real of[FACTS]; };
  static constexpr int TABLE_BYTES = FACTS * N * sizeof(Real);
  static_assert(SHARED_BYTES >= Walk<E, DEEP>::BYTES + 2 * TABLE_BYTES && N <= 64 && (OF_KEYS || !WIDE));

  A attended;
  Heads<T, A::GROUPED> cotangent;
  Heads<Real, A::GROUPED> statistics, row_sums;
  Heads<T, A::GROUPED && !OF_KEYS> deep_gradient;
  Heads<T, false> wide_gradient;

  // In two steps, so that the loads can be under way during the products.
  __forceinline__ Facts load_facts(Plane plane, int line, bool wanted) const {
    line = min(line, attended.template lines<false>() - 1);
    const Real* const pair = statistics.open(plane)[line];
    return {load_if<1>(pair, wanted)[0], load_if<1>(row_sums.open(plane)[line], wanted)[0], load_if<1>(pair + 1, wanted)[0]};
  }
  static __forceinline__ Facts digest(Facts loaded) {
    const auto [maximum, row_sum, total] = loaded.of;
    if constexpr (A::FOLDS) {
      const float vast = fabsf(maximum) > MOST_SHIFT / LOG2_E ? maximum : 0;
      return {fmaf(maximum - vast, LOG2_E, __log2f(total)), row_sum, vast};
    } else {
      return {maximum, row_sum, 1 / total};
    }
  }

  // fact(which, i) is of the query of a lane's element i.
  __forceinline__ void weigh(Real (&weights)[N / 2], Real (&scores)[N / 2], bool has_vast, auto fact) const {
    if constexpr (A::FOLDS) {
      float factor = attended.scale.value * LOG2_E;
      if (__builtin_expect(has_vast, 0)) {
        factor = LOG2_E;
#pragma unroll
        for (int i = 0; i < N / 2; ++i) scores[i] = scores[i] * attended.scale.value - fact(VAST_MAXIMUM, i);
      }
#pragma unroll
      for (int i = 0; i < N / 2; ++i) weights[i] = approximate_exp2(fmaf(scores[i], factor, -fact(SHIFT, i)));
    } else {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) weights[i] = attended.weight(scores[i], fact(SHIFT, i)) * fact(RECIPROCAL, i);
    }
  }

  // When queries are the columns, their facts pass through two tables in shared memory, which take turns.
  static __forceinline__ void tabulate(u32 table, Facts facts) {
    if (threadIdx.x >= N) return;
#pragma unroll
    for (int fact = 0; fact < FACTS; ++fact)
      shared_at<Real>(table + (fact * N + threadIdx.x) * sizeof(Real)) = facts.of[fact];
  }

  __forceinline__ void sweep(auto task, auto own_deep, auto own_wide, auto other_deep, auto other_wide) const {
    const int line = task.first + threadIdx.x / 32 * 16 + lane_id() / 4;
    const Span mine = {task.first, attended.template lines<OF_KEYS>()};
    const Span others = attended.template band<OF_KEYS>(task.first, E::M);
    const Walk<E, DEEP> walk;
    const auto deep = walk.template own<false>(own_deep, mine);
    const auto wide = walk.template own<true>(own_wide, mine);
    const Scorer<A, OF_KEYS> score(attended, task.plane, line);

    const auto table = [&](int first) { return walk.base + walk.BYTES + u32(first - others.first) / N % 2 * TABLE_BYTES; };
    const auto load_column = [&](int first) { return load_facts(task.plane, first + threadIdx.x, threadIdx.x < N); };
    [[maybe_unused]] Facts own_facts[2], next;
    if constexpr (OF_KEYS) {
      next = load_column(others.first + N);
      tabulate(table(others.first), digest(load_column(others.first)));
    } else {
      unrolled<2>([&]<int half>() { own_facts[half] = digest(load_facts(task.plane, line + 8 * half, true)); });
    }

    [[maybe_unused]] Real deep_sums[E::DEPTH / 2] = {}, wide_sums[E::WIDTH / 2] = {};
    walk.for_each(other_deep, other_wide, others, [&](auto other_deep, auto other_wide) {
      const int first = other_deep.span.first;
      // Of this lane's lines, or of the columns from an even one on.
      const auto pair = [&](Fact fact, int column) -> Vector<Real, 2> {
        if constexpr (OF_KEYS) return shared_at<Vector<Real, 2>>(table(first) + (fact * N + column) * sizeof(Real));
        else return make_vector<2>([&](int half) { return own_facts[half].of[fact]; });
      };
      const auto fact = [&](Fact fact, int i) {
        return pair(fact, column_of(i - i % 2))[OF_KEYS ? i % 2 : half_of(i)];
      };

      [[maybe_unused]] Real scores[N / 2], weights[N / 2], slopes[N / 2];
      E::dot(scores, deep, other_deep);
      if constexpr (DEEP) E::dot(slopes, wide, other_wide);
      if constexpr (OF_KEYS) tabulate(table(first + N), digest(next)), next = load_column(first + 2 * N);
      const Vector<Real, 2> vast = pair(VAST_MAXIMUM, 2 * lane_id() % N);
      const bool has_vast = A::FOLDS && __any_sync(ALL_LANES, vast[0] != 0 || vast[1] != 0);
      E::template await<DEEP>(scores);
      score(scores, first);
      weigh(weights, scores, has_vast, fact);
      if constexpr (WIDE) E::accumulate(wide_sums, weights, other_wide);
      if constexpr (DEEP) {
        E::template await<WIDE>(slopes);
#pragma unroll
        for (int i = 0; i < N / 2; ++i)
          slopes[i] = A::HAS_MASK && scores[i] == MASKED ? 0 : weights[i] * (slopes[i] - fact(ROW_SUM, i));
        E::accumulate(deep_sums, slopes, other_deep);
      }
      if constexpr (DEEP) E::template await<0>(deep_sums);
      if constexpr (WIDE) E::template await<0>(wide_sums);
    });

    if constexpr (DEEP) {
      rescale(deep_sums, splat<2>(attended.scale.value));
      store_lines(deep_gradient.open(task.plane), line, mine.end, deep_sums);
    }
    if constexpr (WIDE) store_lines(wide_gradient.open(task.plane), line, mine.end, wide_sums);
  }

  __forceinline__ void run() const {
    const auto task = attended.template task<E::M>(blockIdx.x);
    const auto q = attended.q.open(task.plane), c = cotangent.open(task.plane);
    const auto k = attended.k.open(task.plane), v = attended.v.open(task.plane);
    if constexpr (OF_KEYS) sweep(task, k, v, q, c);
    else sweep(task, q, c, k, v);
  }
};
