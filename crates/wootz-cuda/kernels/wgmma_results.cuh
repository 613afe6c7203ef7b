// How wgmma.cuh hands a finished tile to the epilogue.
//
// Of each 64-row slab, lane l of warp w holds in pair 2j + h row 16w + l / 4 + 8h, columns 8j + 2(l % 4) and the next.
// The pairs are rounded at once, which frees the accumulators for the next tile. They then leave in chunks of up to
// 64 columns, through a buffer of the warp's own that turns them into whole lines. Partial sums skip the buffer.
// With C::SWAP the tile is of the transposed product.
#pragma once
#include "epilogue.cuh"
#include "ptx_hopper.cuh"

constexpr int STAGING_BYTES = 16 * 64 * 2;  // for each warp

template <class C, class Epilogue> struct Results {
  using Value = typename Epilogue::Value;
  static constexpr int CHUNK = lesser(C::N, 64), PER_SLAB = ceil_div(C::N, CHUNK), CHUNKS = C::SLABS * PER_SLAB;
  static constexpr bool IN_PAIRS = Epilogue::WIDTH > 1 && !C::SWAP;  // whether a pair is an aligned part of a line
  // A whole `c` is read in whole lines, which the buffer turns into pairs. Pair by pair, L1 takes eight times as long.
  static constexpr bool ADDS_LINES =
      Epilogue::ADDS_MATRIX && Epilogue::WIDTH == 8 && C::ROOMY && !C::SWAP && C::N % 64 == 0;

  const Epilogue& epilogue;
  u32 staging;
  Place corner;  // of this warp's part, in the tile's own orientation
  int stored = CHUNKS;
  Vector<Value, 2> pairs[C::SLABS][C::N / 4];

  __forceinline__ Place place(int down, int across) const {
    const int row = corner.row + down, column = corner.column + across;
    return {corner.plane, C::SWAP ? column : row, C::SWAP ? row : column};
  }
  __forceinline__ Place place_of(int slab, int pair, int half) const {
    return place(64 * slab + lane_id() / 4 + pair % 2 * 8, pair / 2 * 8 + lane_id() % 4 * 2 + half);
  }

  __forceinline__ Vector<Value, 2> addend(int slab, int pair) const {
    if constexpr (IN_PAIRS) return epilogue.template addend<2>(place_of(slab, pair, 0));
    else return make_vector<2>([&](int half) { return epilogue.template addend<1>(place_of(slab, pair, half))[0]; });
  }

  // Column by column, so that an element of a bias is soon done with.
  static __forceinline__ void for_each_pair(auto visit) {
    unrolled<C::N / 16>([&]<int block>() {
#pragma unroll
      for (int i = 0; i < 4 * C::SLABS; ++i) visit(i / 4, 4 * block + i % 4);
    });
  }

  // Turns to the part at `next`, and reads its `c` if there is room. All earlier chunks have been stored.
  __forceinline__ void open(Place next) {
    corner = next, stored = 0;
    if constexpr (ADDS_LINES) {
      unrolled<CHUNKS>([&]<int chunk>() {
        for_each_line<chunk>([&](int line, int along, uint4& words) {
          const Place from = place(chunk / PER_SLAB * 64 + line, chunk % PER_SLAB * CHUNK + along);
          words = bit_cast<uint4>(epilogue.template addend<8>(from));
        });
      });
    } else if constexpr (C::ROOMY) {
      for_each_pair([&](int slab, int pair) { pairs[slab][pair] = addend(slab, pair); });
    }
  }

  __forceinline__ void turn_lines_into_pairs() {
    unrolled<CHUNKS>([&]<int chunk>() {
      __syncwarp();
      for_each_line<chunk>([&](int line, int along, uint4& words) { shared_at<uint4>(staged(line, along)) = words; });
      __syncwarp();
      for_each_block<chunk>([&](u32 address, uint4& words) { words = load_matrices<false>(address); });
    });
  }

  // Waits for the last multiplies, calls finished(), and rounds the sums.
  __forceinline__ void take(float (&sums)[C::SLABS][C::N / 2], auto finished) {
    if constexpr (ADDS_LINES) turn_lines_into_pairs();
    wgmma_wait<0>();
    finished();
    pin(sums);
    for_each_pair([&](int slab, int pair) {
      const Vector<float, 2> two = {sums[slab][2 * pair], sums[slab][2 * pair + 1]};
      pairs[slab][pair] = epilogue.round(two, C::ROOMY ? pairs[slab][pair] : addend(slab, pair));
    });
  }

  // The buffer is [row][CHUNK], or with SWAP [column][16].
  static constexpr int LINE = C::SWAP ? 16 : CHUNK;
  using Share = PatchShare<C::SWAP ? CHUNK : 16, LINE, Epilogue::WIDTH>;
  __forceinline__ u32 staged(int line, int along) const {
    return staging + swizzle<2 * LINE>(2 * (line * LINE + along));
  }

  // Lends the words of four pairs, from a chunk's pair 4 * i on.
  template <int INDEX> __forceinline__ void with_words(int i, auto visit) {
    auto* const four = pairs[INDEX / PER_SLAB] + INDEX % PER_SLAB * CHUNK / 4 + 4 * i;
    uint4 words = {four[0].words[0], four[1].words[0], four[2].words[0], four[3].words[0]};
    visit(words);
    four[0] = {words.x}, four[1] = {words.y}, four[2] = {words.z}, four[3] = {words.w};
  }

  // Calls visit(address, words) for each 16 x 16 of a chunk, as load_matrices and store_matrices see it.
  template <int INDEX> __forceinline__ void for_each_block(auto visit) {
    const int lane = lane_id();
#pragma unroll
    for (int column = 0; column < lesser(CHUNK, C::N - INDEX % PER_SLAB * CHUNK); column += 16) {
      const u32 address = C::SWAP ? staged(column + lane / 16 * 8 + lane % 8, lane & 8)
                                  : staged(lane % 16, column + lane / 16 * 8);
      with_words<INDEX>(column / 16, [&](uint4& words) { visit(address, words); });
    }
  }

  // Calls visit(line, along, words) for this lane's share of a chunk.
  template <int INDEX> __forceinline__ void for_each_line(auto visit) {
#pragma unroll
    for (int i = 0; i < Share::COUNT; ++i)
      with_words<INDEX>(i, [&](uint4& words) { visit(Share::row(i), Share::column(i), words); });
  }

  // Only this is unrolled, because registers cannot be indexed: the epilogue's code is there once.
  __forceinline__ void stage(int chunk) {
    __syncwarp();
    unrolled<CHUNKS>([&]<int i>() {
      if (i == chunk) for_each_block<i>([](u32 address, uint4& words) { store_matrices<C::SWAP>(address, words); });
    });
    __syncwarp();
  }

  using Piece = Vector<Value, Epilogue::WIDTH>;
  __forceinline__ Piece staged_piece(int i) const { return shared_at<Piece>(staged(Share::row(i), Share::column(i))); }

  template <int AHEAD> __forceinline__ void store_pieces(auto piece) {
    const int down = u32(stored) / PER_SLAB * 64, across = u32(stored) % PER_SLAB * CHUNK;
    const int wanted = C::N % CHUNK ? C::N - across : CHUNK;
    store_patch<Share, AHEAD, C::SWAP>(epilogue, place(down, across), wanted, [&](int i, Place) { return piece(i); });
    ++stored;
  }

  template <int AHEAD> __forceinline__ void store_chunk() {
    stage(stored);
    store_pieces<AHEAD>([&](int i) { return staged_piece(i); });
  }

  // Beside the multiplies' traffic, a trip through the buffer is slow. So the next chunk's is under way meanwhile.
  // That delays the first store, and pays only if there is something to compute.
  template <int AHEAD> __forceinline__ void store_overlapped() {
    Piece next[Share::COUNT];
    const auto fetch = [&](int chunk) {
      stage(chunk);
#pragma unroll
      for (int i = 0; i < Share::COUNT; ++i) next[i] = staged_piece(i);
    };
    fetch(stored);
#pragma unroll 1
    while (stored < CHUNKS) {
      Piece pieces[Share::COUNT];
      memcpy(pieces, next, sizeof(next));
      if (stored + 1 < CHUNKS) fetch(stored + 1);
      store_pieces<AHEAD>([&](int i) { return pieces[i]; });
    }
  }

  template <int AHEAD> __forceinline__ void store_rest() {
    if constexpr (Half<Value> && C::PINGPONG && Epilogue::COMPUTES && Epilogue::LIGHT && Epilogue::WIDTH == 8) {
      store_overlapped<AHEAD>();
    } else if constexpr (Half<Value>) {
#pragma unroll 1
      while (stored < CHUNKS) store_chunk<AHEAD>();
    } else {
      for_each_pair([&](int slab, int pair) {
        const Vector<Value, 2> two = pairs[slab][pair];
        if constexpr (IN_PAIRS) epilogue.finish(place_of(slab, pair, 0), two);
        else for (int half = 0; half < 2; ++half) epilogue.finish(place_of(slab, pair, half), splat<1>(two[half]));
      });
    }
  }
};
