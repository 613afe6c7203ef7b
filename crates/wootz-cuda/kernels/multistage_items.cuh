// A sparse product on multistage.cuh: the schedule that follows a list of items (items.cuh).
// Work:     a block takes an item, and further ones only if the list is longer than the host expected.
// Requires: a stage is no deeper than a step of the list.
#pragma once
#include "masks.cuh"
#include "multistage.cuh"

// A Matrix whose strips lie anywhere.
template <class Matrix, class Cut> struct PackedMatrix : Matrix {
  const Item* item;

  template <class Share> __forceinline__ auto open(int batch, Range) const {
    constexpr bool K_MAJOR = Matrix::K_MAJOR;
    constexpr int COUNT = K_MAJOR ? Share::LINES : Share::PER_LINE;
    constexpr int STEP = K_MAJOR ? Share::LINE_STEP : Share::SPAN_STEP;
    struct { int at[COUNT]; } rows;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) rows.at[i] = item->column<Cut>(u32(Share::row() + i * STEP) % Cut::N);
    return [=, this](Range depths) {
      return [=, this](int i, int j) {
        const Range rest = Range{0, Matrix::rows}.after(rows.at[K_MAJOR ? i : j]);
        return Matrix::template open<Share>(batch, rest)(depths)(K_MAJOR ? 0 : i, K_MAJOR ? j : 0);
      };
    };
  }
};

// The depths of an item that remain to be fetched, as AllOfRange has them for a dense tile.
template <class Step, class Cut> struct LiveDepths : Range {
  static constexpr int LAG = Step::STAGES - 1;
  static_assert(LAG < 4 && Cut::DEPTH % Step::K == 0);

  u64 parts;            // 16 bits for the stage to be fetched, then for each one before it
  const Visit* visits;  // from the next one on
  Visit next;           // read a step early

  static __forceinline__ LiveDepths of(const Item& item) {
    if (!Cut::VISITS || item.steps == 0) return {item.depths, item.parts};
    const Visit first = item.visits[0];
    return {{first.k, item.depths.count}, first.parts, item.visits + 1, item.visits[item.steps > 1]};
  }

  __forceinline__ LiveDepths after(int skipped) const {
    LiveDepths rest = {Range::after(skipped), parts, visits, next};
    if constexpr (Cut::VISITS) {
      rest.parts = parts << 16 | u16(parts);
      if (Step::K == Cut::DEPTH || rest.first % Cut::DEPTH == 0) {
        rest.first = next.k, rest.parts = parts << 16 | next.parts, ++rest.visits;
        if (rest.count > Cut::DEPTH) rest.next = *rest.visits;
      }
    }
    return rest;
  }

  __forceinline__ bool fetches_row(int row) const { return Cut::BANDS == 1 || parts & Cut::band_at(row); }
  __forceinline__ bool fetches_column(int column) const { return Cut::STRIPS == 1 || parts & Cut::strip_at(column); }

  __forceinline__ void multiply(Step& step, const typename Step::Fragments& fragments) const {
    constexpr int HIGH = lesser(Step::WARP_M, Cut::BAND), WIDE = lesser(Step::WARP_N, Cut::STRIP);
    constexpr int ACROSS = Step::WARP_N / WIDE;
    const u32 live = Cut::VISITS ? parts >> 16 * LAG : parts;
    unrolled<Step::WARP_M / HIGH * ACROSS>([&]<int i>() {
      constexpr int ROW = i / ACROSS * HIGH, COLUMN = i % ACROSS * WIDE;
      const u32 band = Cut::BANDS == 1 ? 0 : Cut::band_at(Step::warp_row() + ROW);
      const u32 strip = Cut::STRIPS == 1 ? 0 : Cut::strip_at(Step::warp_column() + COLUMN);
      if (!(~live & (band | strip))) step.multiply(fragments, {ROW, HIGH}, {COLUMN, WIDE});
    });
  }
};

template <class Step, class A, class B, class Cut, class Mask, class Epilogue, int SHARED_BYTES>
struct MultistageItems {
  static constexpr int THREADS = Step::THREADS, RESIDENT = Step::RESIDENT;

  A a;
  B b;
  Items list;
  Mask mask;
  Epilogue epilogue;

  __forceinline__ void run() const {
#pragma unroll 1
    for (u32 index = blockIdx.x; index < list.tally->size; index += gridDim.x) {
      const Item& item = list[index];
      const auto compute = [&](const auto& b) {
        const ItemEpilogue<Epilogue, Cut, Mask, false> ending = {epilogue, mask, &item};
        compute_tile<Step, SHARED_BYTES>(a, {item.matrices[0], item.rows.first}, b, {item.matrices[1], item.columns[0]},
                                         LiveDepths<Step, Cut>::of(item), ending, {});
      };
      if constexpr (Cut::PACKED) compute(PackedMatrix<B, Cut>{b, &item});
      else compute(b);
      __syncthreads();  // the slabs become the ring again
    }
  }
};
