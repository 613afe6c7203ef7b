// Scatter after a stable sort of the positions by target, which brings each row's updates into one run.
// Work:     a thread owns one vector of one row, and folds its run. Wherever 64, 64^2, .. aligned entries have the same
//           target, FoldLevel has folded them into one node beforehand, so no thread has more than a few hundred steps.
// Cost:     each update is read once. The nodes have a 63rd as many rows as the updates.
// Edges:    skipped positions have the key `targets`, which sorts last and is never applied.
// Numerics: the old value first, then the updates in the order of their positions, grouped by nodes; rounded once.
#pragma once
#include "scatter.cuh"

constexpr u32 FAN_BITS = 6, FAN = 1 << FAN_BITS;

// The sorted entries: their keys are targets, and their payloads positions.
template <class Key_> struct Sorted {
  using Key = Key_;
  const Entry<Key, u32>* entries;
  u64 targets, count;

  __forceinline__ Key key(u32 i) const { return __ldg(&entries[i].key); }
  __forceinline__ u32 position(u32 i) const { return __ldg(&entries[i].payload); }

  // The first entry from `begin` to `end` whose key is at least `target`.
  __forceinline__ u32 lower_bound(u32 begin, u32 end, Key target) const {
    while (begin < end) {
      const u32 middle = (begin + end) / 2;
      if (key(middle) < target) begin = middle + 1;
      else end = middle;
    }
    return begin;
  }

  // The first entry from `begin` on whose key is not `target`, in a time that grows with the run alone.
  __forceinline__ u32 end_of_run(u32 begin, Key target) const {
    u32 reach = 1;
    while (begin + reach <= u32(count) && key(begin + reach - 1) == target) reach *= 2;
    return lower_bound(begin + reach / 2, min(begin + reach - 1, u32(count)), target + 1);
  }
};

// Where each target's run begins, and where the last one ends.
template <class Key> struct FindStarts {
  static constexpr int THREADS = 256, RESIDENT = 0;
  Sorted<Key> sorted;
  u32* starts;

  __forceinline__ void run() const {
    const u64 target = u64(blockIdx.x) * THREADS + threadIdx.x;
    if (target <= sorted.targets) starts[target] = sorted.lower_bound(0, sorted.count, target);
  }
};

template <class Op, class Key, class Updates, int BATCH> struct Runs {
  static constexpr int THREADS = 256, N = Updates::N;
  static constexpr int RESIDENT = ARCH >= 80 && BATCH <= 4 && sizeof(typename Updates::Sum) <= 16 ? 6 : 4;
  static constexpr bool SETS = is_same<Op, op::Set>;
  using T = typename Updates::T;
  using Count = typename Updates::Count;
  using Data = typename Updates::Data;
  using Sum = typename Updates::Sum;

  Sorted<Key> sorted;
  Updates updates;
  Sum* nodes;  // level 1, then level 2, ..: level l has count >> (FAN_BITS * l) rows
  u64 levels;

  struct Cell { Count row, column; };

  __forceinline__ Cell my_cell() const {
    Count row = Count(blockIdx.x) * THREADS + threadIdx.x;
    const Count column = updates.columns.peel(row);
    return {row, column};
  }

  __forceinline__ Count offset(Count row, Count column) const { return row * Count(updates.columns.value) + column; }

  __forceinline__ Sum* node(u32 level, u32 i, Count column) const {
#pragma unroll 1
    while (--level) i += u32(sorted.count) >> FAN_BITS * level;
    return nodes + offset(i, column);
  }

  // Folds some nodes of one level into `sum`. Level 0 is the entries.
  __forceinline__ void fold(Sum& sum, u32 level, u32 begin, u32 end, Count column) const {
    if (level == 0)
      return updates.template fold<Op, BATCH>(sum, begin, end, column, [&](u32 i) { return sorted.position(i); });
    const Sum* const first = node(level, 0, column);
#pragma unroll 4
    for (u32 i = begin; i < end; ++i) sum = each<Op>(sum, first[offset(i, 0)]);
  }

  // `old` after a run, by the highest nodes that lie inside it.
  __forceinline__ Data result(Data old, u32 begin, u32 end, Count column) const {
    if (begin == end) return old;
    if constexpr (SETS) {
      return updates.load(sorted.position(end - 1), column);
    } else {
      Sum sum = widened(old);
      while (begin < end) {
        u32 level = 0, first = begin, last = end;
        while (level < u32(levels) && first % FAN == 0 && last - first >= FAN) ++level, first /= FAN, last /= FAN;
        const u32 boundary = first / FAN * FAN + FAN;
        if (level < u32(levels) && boundary + FAN <= last) last = boundary;
        fold(sum, level, first, last, column);
        begin = last << FAN_BITS * level;
      }
      return rounded<T>(sum);
    }
  }

  // Writes a node if all its entries have one key. The others are never read.
  __forceinline__ void fold_level(u32 level) const {
    const auto [i, column] = my_cell();
    const u32 bits = FAN_BITS * level, child = i * FAN;
    if (i >= u32(sorted.count) >> bits || sorted.key(i << bits) != sorted.key(((i + 1) << bits) - 1)) return;
    Sum sum = level > 1 ? *node(level - 1, child, column) : widened(updates.load(sorted.position(child), column));
    fold(sum, level - 1, child + 1, child + FAN, column);
    *node(level, i, column) = sum;
  }

  __forceinline__ void apply(Table<T> table, Count target, Count column, u32 begin, u32 end) const {
    const Count at = offset(target, column) * N;
    store_if(table.output + at, result(table.template old<N>(at, !SETS || begin == end), begin, end, column), true);
  }

  // Applies the run that starts with this entry, if one does.
  __forceinline__ void apply_from(Table<T> table, u32 begin, Count column) const {
    const Key target = sorted.key(begin), previous = sorted.key(max(begin, 1u) - 1);
    if ((target == Key(sorted.targets)) | (begin > 0 && target == previous)) return;
    apply(table, target, column, begin, sorted.end_of_run(begin + 1, target));
  }
};

template <class Runs> struct FoldLevel : Runs {
  u64 level;
  __forceinline__ void run() const { this->fold_level(level); }
};

// The three ways to apply the runs give the same bits.

// A thread for each vector of the table, so the copy comes free. Without `starts` it finds its run itself.
template <class Runs> struct ApplyByTarget : Runs {
  using Runs::sorted;
  Table<typename Runs::T> table;
  const u32* starts;

  __forceinline__ void run() const {
    const auto [target, column] = this->my_cell();
    if (target >= typename Runs::Count(sorted.targets)) return;
    const u32 begin = starts ? __ldg(starts + target) : sorted.lower_bound(0, sorted.count, target);
    const u32 end = starts ? __ldg(starts + target + 1) : sorted.end_of_run(begin, target);
    if (begin < end || !table.is_in_place()) this->apply(table, target, column, begin, end);
  }
};

// A thread for each vector of the updates, of which the first of a run does the work. In place.
template <class Runs> struct ApplyByRun : Runs {
  Table<typename Runs::T> table;

  __forceinline__ void run() const {
    const auto [entry, column] = this->my_cell();
    if (entry < typename Runs::Count(this->sorted.count)) this->apply_from(table, entry, column);
  }
};

// A block copies a stretch of the table, and applies its runs while that is in the cache. For few updates.
// Requires: every stretch starts on 16 bytes.
template <class Runs> struct ApplyByStretch : Runs {
  using Runs::sorted, Runs::THREADS;
  using T = typename Runs::T;
  using Count = typename Runs::Count;
  static constexpr int WIDTH = 16 / sizeof(T), BATCH = 4;
  Table<T> table;
  u64 stretch;  // in rows

  // The first warp searches meanwhile.
  __forceinline__ void copy(Count first, u32 elements) const {
    constexpr int STEP = (THREADS - 32) * WIDTH;
    const u32 mine = threadIdx.x - 32, whole = elements / WIDTH * WIDTH;
#pragma unroll 1
    for (u32 at = mine * WIDTH; at < whole; at += BATCH * STEP) {
      Vector<T, WIDTH> values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        values[i] = table.template old<WIDTH>(first + at + i * STEP, at + i * STEP < whole);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        store_if(table.output + (first + at + i * STEP), values[i], at + i * STEP < whole);
    }
    const bool is_left = whole + mine < elements;
    store_if(table.output + (first + whole + mine), table.template old<1>(first + whole + mine, is_left), is_left);
  }

  __forceinline__ void run() const {
    __shared__ uint2 entries;
    const Count first = blockIdx.x * Count(stretch);
    const u32 rows = min(Count(stretch), Count(sorted.targets) - first), columns = this->updates.columns.value;
    if (warp_id() > 0) {
      copy(this->offset(first, 0) * Runs::N, rows * columns * Runs::N);
    } else {
      const auto is_before = [&](u32 i, bool is_end) { return sorted.key(i) < first + is_end * rows; };
      const uint2 found = search_both(sorted.count, is_before);
      if (lane_id() == 0) entries = found;
    }
    __syncthreads();
    // Where the updates crowd, it is the targets that are few.
    const auto [begin, end] = entries;
    const bool is_crowded = end - begin > 4 * rows;
#pragma unroll 1
    for (u32 cell = threadIdx.x; cell < (is_crowded ? rows : end - begin) * columns; cell += THREADS) {
      u32 row = cell;
      const u32 column = this->updates.columns.peel(row);
      const u32 entry = is_crowded ? sorted.lower_bound(begin, end, first + row) : begin + row;
      if (entry < end && (!is_crowded || sorted.key(entry) == first + row)) this->apply_from(table, entry, column);
    }
  }
};
