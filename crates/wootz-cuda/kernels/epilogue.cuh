// What becomes of a product's sums, on every path: outputs = formula(round(alpha * sum + beta * c)).
// Split-K's partial sums go the same way, through an epilogue of the wide type that only stores.
// Requires: Formula::WIDTH divides the number of columns.
// Numerics: alpha * sum is added to the rounded beta * c in one wide step, and the result is rounded to T once.
#pragma once
#include "formula.cuh"

struct Place { int plane, row, column; };

template <class T, class Formula, bool SCALED> struct Epilogue {
  using Value = T;
  using Factor = Either<is_same<T, f64>, f64, f32>;
  static constexpr int WIDTH = Formula::WIDTH;
  static constexpr bool ADDS = requires(Formula formula) { formula.addend; };
  static constexpr bool ADDS_MATRIX = requires { requires decltype(Formula::addend)::IS_PACKED; };
  // The registers that a thread needs for one vector's inputs, and whether it needs few besides.
  static constexpr int INPUT_WORDS = sizeof(typename Formula::template Inputs<WIDTH>) / 4;
  static constexpr bool LIGHT = Formula::LIGHT;
  static constexpr bool COMPUTES = Formula::COMPUTES;

  Formula formula;
  Scalar<Factor> alpha, beta;
  int rows, columns;

  __forceinline__ auto locate(Place place) const {
    return formula.axes.locate(Unsigned<typename Formula::Index>(place.plane) * rows + place.row, place.column);
  }

  // Reads are of N neighbours in a row. Outside the output they get some that are inside, and so need no branch.
  template <int N> __forceinline__ auto nearest(Place place) const {
    return locate({place.plane, min(place.row, rows - 1), min(place.column, columns - N)});
  }
  template <int N> __forceinline__ auto inputs(Place place) const {
    return formula.template load<N>(nearest<N>(place));
  }
  template <int N> __forceinline__ Vector<T, N> addend(Place place) const {
    if constexpr (ADDS) return formula.addend.template load<N>(nearest<N>(place));
    else return {};
  }

  __forceinline__ Factor scale(Factor sum, Factor c) const {
    return ADDS ? multiply_add(alpha.value, sum, beta.value * c) : alpha.value * sum;
  }
  __forceinline__ c64 scale(c64 sum, c64 c) const { return {scale(sum.re, c.re), scale(sum.im, c.im)}; }

  template <int N> __forceinline__ Vector<T, N> round(Vector<Wide<T>, N> sums, Vector<T, N> c) const {
    if constexpr (SCALED) return rounded<T>(make_vector<N>([&](int i) { return scale(sums[i], widen(c[i])); }));
    else return rounded<T>(sums);
  }

  template <int N>
  __forceinline__ void store(Place place, const auto& inputs, Vector<T, N> product, bool wanted = true) const {
    formula.template apply<N>(locate(place), inputs, product, wanted & (place.row < rows) & (place.column < columns));
  }

  // All the steps at once.
  template <int N> __forceinline__ void finish(Place place, Vector<Wide<T>, N> sums) const {
    store(place, inputs<N>(place), round(sums, addend<N>(place)));
  }
};

// How a warp shares a ROWS x COLUMNS patch: each lane has COUNT vectors of WIDTH, and the lanes run along the rows.
template <int ROWS_, int COLUMNS_, int WIDTH> struct PatchShare {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, LANES = lesser(32, COLUMNS / WIDTH), DOWN = 32 / LANES;
  static constexpr int PER_ROW = COLUMNS / WIDTH / LANES, COUNT = ROWS / DOWN * PER_ROW;
  static_assert((COLUMNS & (COLUMNS - 1)) == 0 && ROWS % DOWN == 0);

  static int row(u32 i) { return i / PER_ROW * DOWN + u32(lane_id()) / LANES; }
  static int column(u32 i) { return (i % PER_ROW * LANES + u32(lane_id()) % LANES) * WIDTH; }
};

// A warp stores the first `wanted` columns (or rows, if CUTS_ROWS) of a patch. product(i, place) is a lane's vector i.
// The reads of up to AHEAD vectors are in flight together: none can be moved above a store by the compiler.
template <class Share, int AHEAD, bool CUTS_ROWS = false, class Epilogue>
__forceinline__ void store_patch(const Epilogue& epilogue, Place corner, int wanted, auto product) {
  constexpr int WIDTH = Epilogue::WIDTH, COUNT = Share::COUNT;
  constexpr int BATCH = Epilogue::LIGHT ? lesser(COUNT, WIDTH == 1 ? 2 * AHEAD : AHEAD) : 1;
  static_assert(COUNT % BATCH == 0);
  const auto place = [&](u32 i) {
    return Place{corner.plane, corner.row + Share::row(i), corner.column + Share::column(i)};
  };
  const auto is_wanted = [&](u32 i) {
    return wanted >= (CUTS_ROWS ? Share::ROWS : Share::COLUMNS) ||
           (CUTS_ROWS ? Share::row(i) : Share::column(i)) < wanted;
  };

#pragma unroll(Epilogue::LIGHT ? COUNT : 1)
  for (u32 first = 0; first < COUNT; first += BATCH) {
    decltype(epilogue.template inputs<WIDTH>({})) inputs[BATCH];
    Vector<typename Epilogue::Value, WIDTH> products[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) inputs[i] = epilogue.template inputs<WIDTH>(place(first + i));
#pragma unroll
    for (int i = 0; i < BATCH; ++i) products[i] = product(first + i, place(first + i));
#pragma unroll
    for (int i = 0; i < BATCH; ++i) epilogue.store(place(first + i), inputs[i], products[i], is_wanted(first + i));
  }
}

// A thread finishes COUNT runs of N outputs from its own registers: run i starts at place(i), and has sums sum(i, j).
// Several reads are in flight together, as in store_patch. There is no addend.
template <int N, int COUNT, class Epilogue>
__forceinline__ void finish_together(const Epilogue& epilogue, auto place, auto sum) {
  constexpr int WIDTH = lesser(N, Epilogue::WIDTH), PER_RUN = N / WIDTH, VECTORS = COUNT * PER_RUN;
  constexpr int BATCH = !Epilogue::LIGHT ? 1 : Epilogue::INPUT_WORDS <= 4 ? 8 : Epilogue::INPUT_WORDS <= 8 ? 4 : 2;
  const auto place_of = [&](int i) {
    const Place run = place(i / PER_RUN);
    return Place{run.plane, run.row, run.column + i % PER_RUN * WIDTH};
  };
  unrolled<ceil_div(VECTORS, BATCH)>([&]<int batch>() {
    constexpr int FIRST = batch * BATCH, SIZE = lesser(BATCH, VECTORS - FIRST);
    decltype(epilogue.template inputs<WIDTH>({})) inputs[SIZE];
#pragma unroll
    for (int i = 0; i < SIZE; ++i) inputs[i] = epilogue.template inputs<WIDTH>(place_of(FIRST + i));
#pragma unroll
    for (int i = FIRST; i < FIRST + SIZE; ++i) {
      const auto sums = make_vector<WIDTH>([&](int j) { return sum(i / PER_RUN, i % PER_RUN * WIDTH + j); });
      epilogue.store(place_of(i), inputs[i - FIRST], rounded<typename Epilogue::Value>(sums));
    }
  });
}
