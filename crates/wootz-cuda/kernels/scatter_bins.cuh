// Scatter of single elements into bins in shared memory, one for each element of the table. A large table is cut into
// buckets of 2^BITS elements, by which the entries have been sorted: that takes one pass where a full sort takes three.
// Work:     in FillBins a block takes a bucket's entries, and finishes the bucket. If they are many it takes only the
//           first piece of them, other blocks take the rest, and MergeBins joins the partial results.
// Cost:     the entries are read once. The old values and the output are touched once, and in place only if updated.
// Requires: fewer than 2^31 entries and elements. A skipped entry has the last element's key, with SKIPPED set.
// Numerics: updates are combined in an order that the sizes and the indices fix, then applied to the old value.
#pragma once
#include "scatter.cuh"

constexpr u32 SKIPPED = 1u << 31;

// What the two kernels share. To assign, a bin holds the greatest number of its entries, counted from 1.
template <class Op, class T, class Source_, int BITS_> struct Bins {
  using Source = Source_;
  static constexpr int BITS = BITS_;
  static constexpr bool SETS = is_same<Op, op::Set>;
  using Sum = Either<SETS, u32, Wide<T>>;
  using Join = Either<SETS, op::Max, Op>;

  Source source;
  Table<T> table;
  Sum* partials;      // [piece][bin]
  uint2* spans;       // the pieces that each bucket has partial results in, from x to y; null if there is one piece
  const u32* starts;  // of each bucket's entries, if the sort has told them
  u32 count, piece, elements, buckets;

  // Changes nothing, not even the sign of a zero.
  static __forceinline__ Sum neutral() {
    if constexpr (is_same<Join, op::Add>) return op::Neg::of(Sum{});
    else return Join::template identity<Sum>();
  }

  static __forceinline__ T update_of(typename Source::Entry entry) { return bit_cast<T>(Raw<T>(entry.payload)); }

  static __forceinline__ Sum term(typename Source::Entry entry, u32 number) {
    if constexpr (SETS) return number + 1;
    else return widen(update_of(entry));
  }

  __forceinline__ u32 bins_of(u32 bucket) const { return min(elements - (bucket << BITS), 1u << BITS); }

  // Writes the elements `first`, `first + stride`, .. that lie before `end`. Those with a neutral sum keep their bits.
  // For more than one, the whole warp calls it.
  template <int N> __forceinline__ void finish(const Sum (&sums)[N], u32 first, u32 stride, u32 end) const {
    T values[N];
    bool is_updated[N], is_written[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      is_updated[i] = bit_cast<Raw<Sum>>(sums[i]) != bit_cast<Raw<Sum>>(neutral());
      is_written[i] = first + i * stride < end && (is_updated[i] || !table.is_in_place());
      values[i] = table.template old<1>(first + i * stride, is_written[i] && !(SETS && is_updated[i]))[0];
    }
    if constexpr (N > 1) __syncwarp();  // keeps ptxas from moving each load down to its use
#pragma unroll
    for (int i = 0; i < N; ++i) {
      T updated;
      if constexpr (SETS) updated = update_of(source.load(0, max(sums[i], 1u) - 1));
      else updated = narrow<T>(Op::of(widen(values[i]), sums[i]));
      values[i] = is_updated[i] ? updated : values[i];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) store_if(table.output + (first + i * stride), values[i], is_written[i]);
  }
};

// A block has COPIES of the bins. With 32 it is one warp, whose lanes have a copy each and so never collide. Otherwise
// lanes with the same bin first combine by shuffle, and warps with the same copy take turns.
template <class Bins, int COPIES, bool IS_SORTED> struct FillBins : Bins {
  using typename Bins::Join;
  using typename Bins::Sum;
  using Bins::BITS, Bins::count, Bins::piece, Bins::source;
  static constexpr bool BY_LANE = COPIES == 32;
  static constexpr int THREADS = BY_LANE ? 32 : 256, RESIDENT = BY_LANE ? 8 : 4, CLAIMS = 256;
  static constexpr int ITEMS = (BY_LANE ? 256 : 64) / sizeof(typename Bins::Source::Entry);
  static constexpr int TURNS = BY_LANE ? 1 : THREADS / 32 / COPIES;
  // These integer atomics are exact in any order.
  static constexpr bool IS_ATOMIC = !BY_LANE && Integer<Sum> && sizeof(Sum) == 4 && !is_same<Join, op::Mul>;

  struct Share { u32 bucket, begin, end, slot; bool is_whole; };

  __forceinline__ u32 bucket_at(u32 i) const { return IS_SORTED ? (source.load(0, i).key & ~SKIPPED) >> BITS : 0; }

  // Where a bucket's entries begin and end.
  __forceinline__ uint2 entries_of(u32 bucket) const {
    if (!IS_SORTED) return {0, count};
    if (this->starts) return {this->starts[bucket], bucket + 1 < this->buckets ? this->starts[bucket + 1] : count};
    return search_both(count, [&](u32 i, bool is_end) { return bucket_at(i) < bucket + is_end; });
  }

  // Pieces are aligned runs of entries. A bucket's own block goes to the end of the first piece that starts in the
  // bucket. Each further piece that does so has a block too; these come last in the grid.
  __forceinline__ bool find_share(Share& share) const {
    const bool is_further = blockIdx.x >= this->buckets;
    const u32 number = blockIdx.x - this->buckets + 1, first = number * piece;
    const u32 bucket = is_further ? bucket_at(first) : blockIdx.x;
    if (is_further && bucket_at(first - piece) != bucket) return false;
    const auto [begin, end] = entries_of(bucket);
    if (is_further) return share = {bucket, first, min(first + piece, end), number, false}, true;
    const u32 slot = (begin + piece - 1) / piece, last = (slot + 1) * piece;
    if (threadIdx.x == 0 && this->spans) this->spans[bucket] = {slot, end <= last ? slot : (end + piece - 1) / piece};
    return share = {bucket, begin, min(end, last), slot, end <= last}, true;
  }

  static __forceinline__ u32 place(u32 copy, u32 bin) { return BY_LANE ? bin * 32 + copy : (copy << BITS) + bin; }

  // Gives the highest of the live lanes with each bin the total of their terms, and tells whether this is that lane.
  static __forceinline__ bool combine(u32 bin, Sum& term, bool is_live, u32* claims) {
    if (is_live) atomicOr(claims + bin % CLAIMS, 1u << lane_id());
    __syncwarp();
    const u32 peers = matching_lanes<BITS - 8>(bin / CLAIMS) & (is_live ? claims[bin % CLAIMS] : 0);
    __syncwarp();
    if (is_live) claims[bin % CLAIMS] = 0;
    // Each lane points at the peer below it, and the pointers double in reach: five rounds if all 32 collide.
    for (int below = 31 - __clz(peers & lower_lanes()); __any_sync(ALL_LANES, below >= 0);) {
      const Sum theirs = shuffle_from(term, below);
      const int further = shuffle_from(below, below);
      if (below >= 0) term = Join::of(theirs, term), below = further;
    }
    __syncwarp();
    return is_highest_of(peers);
  }

  static __forceinline__ void add(Sum* to, Sum term) {
    if constexpr (!IS_ATOMIC) *to = Join::of(*to, term);
    else if constexpr (is_same<Join, op::Add>) atomicAdd(to, term);
    else if constexpr (is_same<Join, op::Max>) atomicMax(to, term);
    else atomicMin(to, term);
  }

  __forceinline__ void fill(u32 begin, u32 end, Sum* sums, u32* claims) const {
    constexpr bool COMBINES = !BY_LANE && !IS_ATOMIC;
    const u32 warp = threadIdx.x / 32, copy = BY_LANE ? lane_id() : warp % COPIES;
    u32 first_bad = NO_POSITION;
    for (; begin < end; begin += THREADS * ITEMS) {
      typename Bins::Source::Entry entries[ITEMS];
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) entries[i] = source.load(0, min(begin + i * THREADS + threadIdx.x, end - 1));
      if constexpr (BY_LANE) {  // whose bins leave room for too few threads to hide the latency of memory
#pragma unroll
        for (int i = 0; i < ITEMS; i += 8)
          source.prefetch(min(begin + THREADS * (ITEMS + i) + 8 * threadIdx.x, end - 1));
      }
      __syncwarp();  // keeps ptxas from moving each load down to its use
      u32 any_key = 0;
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) any_key |= entries[i].key;
      if (!IS_SORTED && any_key >= SKIPPED) {
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
          if (source.is_bad(entries[i])) first_bad = min(first_bad, min(begin + i * THREADS + threadIdx.x, end - 1));
      }
      Sum terms[ITEMS];
      u32 adding = 0;
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) {
        const u32 number = begin + i * THREADS + threadIdx.x, bin = entries[i].key % (1 << BITS);
        const bool is_live = number < end && entries[i].key < SKIPPED;
        terms[i] = Bins::term(entries[i], number);
        if constexpr (COMBINES) {
          if (begin + i * THREADS < end) adding |= u32(combine(bin, terms[i], is_live, claims)) << i;
        } else if (is_live) {
          add(sums + place(copy, bin), terms[i]);
        }
      }
#pragma unroll 1
      for (int turn = 0; COMBINES && turn < TURNS; ++turn) {
        if (TURNS == 1 || warp / COPIES == turn) {
#pragma unroll
          for (int i = 0; i < ITEMS; ++i) {
            if (adding >> i & 1) add(sums + place(copy, entries[i].key % (1 << BITS)), terms[i]);
            __syncwarp();
          }
        }
        if (TURNS > 1) __syncthreads();
      }
    }
    source.report(first_bad);
  }

  __forceinline__ void run() const {
    constexpr int BATCH = BY_LANE ? 1 : lesser((1 << BITS) / THREADS, 64 / sizeof(Sum));
    const u32 shared = dynamic_shared();
    u32* const claims = &shared_at<u32>(shared) + threadIdx.x / 32 * CLAIMS;
    Sum* const sums = &shared_at<Sum>(shared + (BY_LANE ? 0 : THREADS / 32 * CLAIMS * 4));
    Share share;
    if (!find_share(share)) return;
    const u32 bins = this->bins_of(share.bucket), first_element = share.bucket << BITS;
    for (u32 i = threadIdx.x; i < (BY_LANE ? 32 * bins : COPIES << BITS); i += THREADS) sums[i] = Bins::neutral();
    for (u32 i = lane_id(); !BY_LANE && i < CLAIMS; i += 32) claims[i] = 0;
    __syncthreads();
    fill(share.begin, share.end, sums, claims);
    __syncthreads();

    for (u32 first = threadIdx.x; first - threadIdx.x < bins; first += BATCH * THREADS) {
      Sum totals[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        // Neighbouring bins start with different copies, which lie in different banks.
        const u32 bin = min(first + i * THREADS, bins - 1);
        totals[i] = sums[place(bin % COPIES, bin)];
#pragma unroll
        for (int copy = 1; copy < COPIES; ++copy)
          totals[i] = Join::of(totals[i], sums[place((bin + copy) % COPIES, bin)]);
        if (!share.is_whole)
          store_if(this->partials + (u64(share.slot) << BITS) + bin, totals[i], first + i * THREADS < bins);
      }
      if (share.is_whole) this->finish(totals, first_element + first, THREADS, first_element + bins);
    }
  }
};

// 2^strip_bits lanes share a bin's partial results. A layer of the grid looks at every gridDim.y-th bucket.
template <class Bins> struct MergeBins : Bins {
  using typename Bins::Join;
  using typename Bins::Sum;
  static constexpr int THREADS = 64, RESIDENT = 16, BATCH = 16, BITS = Bins::BITS;
  u64 strip_bits;

  __forceinline__ void merge(u32 bucket, uint2 span) const {
    const u32 strips = 1 << strip_bits, side_by_side = 32 >> strip_bits, strip = lane_id() / side_by_side;
    const u32 bin = (blockIdx.x * THREADS + threadIdx.x) / 32 * side_by_side + lane_id() % side_by_side;
    const u32 bins = this->bins_of(bucket), first_element = bucket << BITS;
    Sum sum[1] = {Bins::neutral()};
    for (u32 first = span.x + strip; first < span.y; first += BATCH * strips) {
      Sum parts[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        parts[i] =
            load_global(this->partials + (u64(min(first + i * strips, span.y - 1)) << BITS) + min(bin, bins - 1));
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (first + i * strips < span.y) sum[0] = Join::of(sum[0], parts[i]);
    }
    for (u32 distance = side_by_side; distance < 32; distance *= 2)
      sum[0] = Join::of(sum[0], shuffle_xor(sum[0], distance));
    if (strip == 0) this->finish(sum, first_element + bin, 0, first_element + bins);
  }

  __forceinline__ void run() const {
    for (u32 first = blockIdx.y; first < this->buckets; first += 32 * gridDim.y) {
      const u32 bucket = first + lane_id() * gridDim.y;
      const uint2 span = bucket < this->buckets ? this->spans[bucket] : uint2{};
      for (u32 split = __ballot_sync(ALL_LANES, span.x < span.y); split; split &= split - 1)
        merge(shuffle_from(bucket, __ffs(split) - 1), shuffle_from(span, __ffs(split) - 1));
    }
  }
};
