// The tiled product for every card and every type: cp.async into a ring of stages, then mma.sync or multiply-adds.
// Work:     a block owns one output tile over one split of K, and keeps STAGES tile pairs in shared memory.
// Cost:     bound by arithmetic, for tiles that fill the card.
// Requires: what its loaders (multistage_loaders.cuh), its step (multistage_steps.cuh) and its epilogue ask for.
// Edges:    any m, n and k.
// Numerics: wide sums over rising k, alike for every output.
#pragma once
#include "epilogue.cuh"
#include "multistage_loaders.cuh"
#include "multistage_steps.cuh"

// The depths of a tile that remain to be fetched, if all of it takes part. multistage_items.cuh leaves parts out.
struct AllOfRange : Range {
  AllOfRange after(int skipped) const { return {Range::after(skipped)}; }
  static bool fetches_row(int) { return true; }
  static bool fetches_column(int) { return true; }
  template <class Step> static __forceinline__ void multiply(Step& step, const typename Step::Fragments& fragments) {
    step.multiply(fragments, {0, Step::WARP_M}, {0, Step::WARP_N});
  }
};

template <class Step> __forceinline__ void accumulate(Step& step, auto& a, auto& b, u32 ring, auto depths) {
  constexpr int K = Step::K, STAGES = Step::STAGES, SLICES = K / Step::SLICE;
  constexpr int B_OFFSET = Step::TileA::BYTES, STAGE_BYTES = B_OFFSET + Step::TileB::BYTES;
  static_assert(STAGES >= 2 && SLICES % 2 == 0);
  const auto start = [&](u32 stage, int part, int parts) {
    a.start(stage, depths, part, parts, [&](int row) { return depths.fetches_row(row); });
    b.start(stage + B_OFFSET, depths, part, parts, [&](int column) { return depths.fetches_column(column); });
  };
  const auto finish = [&](u32 stage) { a.finish(stage), b.finish(stage + B_OFFSET), commit_copies(); };

  // `depths` is what remains to be fetched, and so runs STAGES - 1 tiles ahead of the sums.
  u32 reading = ring, writing = ring;
#pragma unroll 1
  for (int s = 1; s < STAGES; ++s, writing += STAGE_BYTES, depths = depths.after(K))
    start(writing, 0, 1), finish(writing);
  wait_for_copies<STAGES - 2>();
  __syncthreads();

  typename Step::Fragments fragments[2] = {Step::load(reading, reading + B_OFFSET, 0)};
#pragma unroll 1
  for (; depths.count > -(STAGES - 1) * K; depths = depths.after(K)) {
    unrolled<SLICES>([&]<int slice>() {
      if constexpr (slice == SLICES - 1) {
        // The last slice is in registers already, so one barrier both frees this stage and publishes the next.
        finish(writing);
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        writing = reading;
        reading = reading == ring + (STAGES - 1) * STAGE_BYTES ? ring : reading + STAGE_BYTES;
      }
      fragments[(slice + 1) % 2] = Step::load(reading, reading + B_OFFSET, (slice + 1) % SLICES * Step::SLICE);
      if constexpr (slice < Step::COPY_PARTS) start(writing, slice, Step::COPY_PARTS);
      depths.multiply(step, fragments[slice % 2]);
    });
  }
  wait_for_copies<0>();  // zeros for tiles past the end are still landing
  __syncthreads();
}

// Each warp passes its sums through shared memory, so that the epilogue gets whole lines whatever the step.
// Only the unloading is unrolled, because registers cannot be indexed: the epilogue's code is there once.
template <class Step, class Epilogue>
__forceinline__ void write_out(const Step& step, typename Step::Slab& slab, const Epilogue& epilogue, Place corner) {
  constexpr int SLABS = Step::WARP_M / 16, WIDTH = Epilogue::WIDTH;
  using Sums = Vector<Wide<typename Step::T>, WIDTH>;
  using Patch = PatchShare<16, Step::WARP_N, WIDTH>;
#pragma unroll 1
  for (int index = 0; index < SLABS; ++index, corner.row += 16) {
    unrolled<SLABS>([&]<int i>() { if (i == index) step.unload(i, slab); });
    __syncwarp();
    store_patch<Patch, 4>(epilogue, corner, Step::WARP_N, [&](u32 i, Place place) {
      const Sums sums = reinterpret_cast<Sums&>(slab[Patch::row(i)][Patch::column(i)]);
      return epilogue.round(sums, epilogue.template addend<WIDTH>(place));
    });
    __syncwarp();
  }
}

// Where a tile's share of an operand starts.
struct Origin { int matrix, row; };

template <class Step, int SHARED_BYTES, class A, class B>
__forceinline__ void compute_tile(const A& a, Origin in_a, const B& b, Origin in_b, auto depths, const auto& epilogue,
                                  Place corner) {
  using Slab = typename Step::Slab;
  static_assert(SHARED_BYTES >= Step::STAGES * (Step::TileA::BYTES + Step::TileB::BYTES));
  static_assert(SHARED_BYTES >= Step::WARPS * sizeof(Slab));
  Step step;
  Fetcher<A, typename Step::TileA, Step::THREADS> fetch_a(a, in_a.matrix, in_a.row);
  Fetcher<B, typename Step::TileB, Step::THREADS> fetch_b(b, in_b.matrix, in_b.row);
  if constexpr (requires { fetch_b.prime(depths); }) fetch_b.prime(depths);  // one that loads a stage ahead
  const u32 shared = dynamic_shared();
  // Through a shuffle, or ptxas keeps what the row is computed from, and spills that.
  corner.row = shuffle_from(corner.row + Step::warp_row(), 0);
  accumulate(step, fetch_a, fetch_b, shared, depths);
  corner.column += Step::warp_column();
  write_out(step, shared_at<Slab>(shared + threadIdx.x / 32 * sizeof(Slab)), epilogue, corner);
}

template <class Step, class A, class B, class Epilogue, int SHARED_BYTES, class Walk = DenseWalk> struct Multistage {
  static constexpr int THREADS = Step::THREADS, RESIDENT = Step::RESIDENT;

  A a;
  B b;
  Walk walk;
  TileOrder order;
  Epilogue epilogue;

  __forceinline__ void run() const {
    const Tile tile = order[blockIdx.x];
    const int row = tile.m * Step::M, column = tile.n * Step::N;
    compute_tile<Step, SHARED_BYTES>(a, {tile.batch, row}, b, {tile.batch, column}, AllOfRange{walk.depths(tile)},
                                     epilogue, {tile.plane, row, column});
  }
};
