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

  // A thread for each vector of the table, so the copy comes free. Without `starts` it finds its run itself.
  __forceinline__ void apply_by_target(Table<T> table, const u32* starts) const {
    const auto [target, column] = my_cell();
    if (target >= Count(sorted.targets)) return;
    const Count at = offset(target, column) * N;
    const u32 begin = starts ? __ldg(starts + target) : sorted.lower_bound(0, sorted.count, target);
    const u32 end = starts ? __ldg(starts + target + 1) : sorted.end_of_run(begin, target);
    if (begin == end && table.is_in_place()) return;
    store_if(table.output + at, result(table.template old<N>(at, !SETS || begin == end), begin, end, column), true);
  }

  // A thread for each vector of the updates, of which the first of a run does the work. In place.
  __forceinline__ void apply_by_run(Table<T> table) const {
    const auto [entry, column] = my_cell();
    if (entry >= Count(sorted.count)) return;
    const u32 begin = entry;
    const Key target = sorted.key(begin), previous = sorted.key(max(begin, 1u) - 1);
    if ((target == Key(sorted.targets)) | (begin > 0 && target == previous)) return;
    const Count at = offset(target, column) * N;
    const Data old = load_if<N>(table.output + at, !SETS);
    store_if(table.output + at, result(old, begin, sorted.end_of_run(begin + 1, target), column), true);
  }
};

template <class Runs> struct FoldLevel : Runs {
  u64 level;
  __forceinline__ void run() const { this->fold_level(level); }
};

template <class Runs, bool BY_TARGET> struct ApplyRuns : Runs {
  Table<typename Runs::T> table;
  const u32* starts;

  __forceinline__ void run() const {
    if constexpr (BY_TARGET) this->apply_by_target(table, starts);
    else this->apply_by_run(table);
  }
};
