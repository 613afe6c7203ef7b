// What is sorted: entries, and the sources that they are read from.
// A source has rows of entries. `load` has no branch and no side effect, so that the loads of several calls overlap.
// The first kernel that reads a source passes it the first position of each thread whose entry `is_bad`, to `report`.
// Layout: the host writes each source field by field (see entries.rs).
#pragma once
#include "indices.cuh"

// The unsigned integer as large as T.
template <class T> using Raw = Either<sizeof(T) == 8, u64, Bits<T>>;

// A number that sorts as `x` does. The two zeros are equal, and so are all NaNs, which come last.
template <class T> __forceinline__ Unsigned<T> ordered(T x) {
  constexpr Unsigned<T> SIGN = Unsigned<T>(1) << (8 * sizeof(T) - 1);
  const Unsigned<T> bits = bit_cast<Raw<T>>(x);
  if constexpr (Half<T> || Floating<T>) {
    constexpr int FRACTION_BITS = is_same<T, bf16> ? 7 : is_same<T, f16> ? 10 : is_same<T, f32> ? 23 : 52;
    const Unsigned<T> magnitude = bits & (SIGN - 1), infinity = (SIGN - 1) >> FRACTION_BITS << FRACTION_BITS;
    return magnitude > infinity ? SIGN + (SIGN - 1) : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
  } else {
    return Signed<T> ? bits ^ SIGN : bits;
  }
}

// Key and payload lie side by side, as moving two arrays takes a third longer.
template <class Key, class Payload = void> struct alignas(sizeof(Key) + sizeof(Payload) > 8 ? 16 : 8) Entry {
  Key key;
  Payload payload;
};
template <class Key> struct Entry<Key, void> { Key key; };

constexpr u32 NO_POSITION = ~0u;

struct Unchecked {
  bool is_bad(auto) const { return false; }
  void report(u32) const {}
};

// What an earlier pass wrote.
template <class Entry_> struct Stored : Unchecked {
  using Entry = Entry_;
  const Entry* entries;
  u64 length;

  __forceinline__ Entry load(u32 row, u32 i) const { return load_global(entries + row * length + i); }
};

// The lines of a strided array: its elements as they are or, for their PLACES, their order and where they stand.
template <class T, bool PLACES, class Index, int RANK> struct Lines : Unchecked {
  using Element = T;
  using Count = Unsigned<Index>;
  using Entry = Either<PLACES, ::Entry<Unsigned<T>, u32>, ::Entry<T>>;
  static constexpr bool GIVES_PLACES = PLACES;

  Axes<Index, RANK> axes;
  Operand<T, Access::Strided, Index, RANK> input;

  __forceinline__ T element(Count row, u32 i) const { return load_global(input.address(axes.locate(row, i))); }

  __forceinline__ Entry load(u32 row, u32 i) const {
    if constexpr (PLACES) return {ordered(element(row, i)), i};
    else return {element(row, i)};
  }
};

// The positions of a scatter, as one row. A key is the position's target, or `skipped` if an index is out of range.
// The payload is the position, or else the bits of its update as a Carried, which saves a random read later.
template <class Key_, class Carried, class Indices> struct Targets {
  using Key = Key_;
  using Index = typename Indices::Index;
  static constexpr bool CARRIES = !is_same<Carried, void>;
  using Entry = ::Entry<Key, Unsigned<Either<CARRIES, Carried, u32>>>;

  Indices indices;
  Offsets<Index, Indices::RANK> unmoved;
  Operand<Carried, Access::Strided, Index, Indices::RANK> updates;
  u64 skipped;

  __forceinline__ Entry load(u32, u32 position) const {
    const auto at = indices.axes.locate(position);
    const Move<Index> move = indices.follow(at);
    const Key key = move.valid ? Key(unmoved.first) + Key(unmoved.strides.offset(at)) + Key(move.offset) : Key(skipped);
    if constexpr (CARRIES) return {key, load_global(updates.address(at))};
    else return {key, position};
  }

  __forceinline__ void prefetch(u32 position) const requires CARRIES {
    const auto at = indices.axes.locate(position);
    indices.prefetch(at), prefetch_to_l2(updates.address(at));
  }

  bool is_bad(Entry entry) const { return entry.key == Key(skipped); }

  __forceinline__ void report(u32 position) const {
    if (position != NO_POSITION) indices.report(position);
  }
};
