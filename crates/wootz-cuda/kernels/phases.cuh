// The output phases of a convolution, which keep the zeros of a spread input out of its sums.
//
// Along an axis, every `period`th output meets real inputs through the same taps. Those outputs are a phase, and
// they are a convolution of their own, without input dilation. The product has a batch for each group and phase.
// All its batches have the same rows, of which a shorter phase leaves some unused. A phase may have no taps.
// Layout: arrays of axes run width first. The host's side is phases.rs.
#pragma once
#include "epilogue.cuh"
#include "schedule.cuh"

struct Phase {
  Divisor taps;
  int first_tap;  // in the whole filter
  int corner;     // the input that this tap meets at the phase's first output
};

// A launch has up to MOST phases along each axis.
template <int DIMS, int MOST> struct Phases {
  struct { Divisor count; Phase phases[MOST]; } axes[DIMS];

  struct Batch {
    u32 group;
    int taps;
    Phase along[DIMS];

    // Which of the phase's taps along each axis the `index`th of all is.
    __forceinline__ Point<int, DIMS> tap(u32 index) const {
      Point<int, DIMS> at;
#pragma unroll
      for (int d = 0; d < DIMS; ++d) at.along[d] = d < DIMS - 1 ? along[d].taps.peel(index) : index;
      return at;
    }
  };

  __forceinline__ Batch operator[](u32 index) const {
    Batch batch = {index, 1};
#pragma unroll
    for (int d = 0; d < DIMS; ++d) {
      batch.along[d] = axes[d].phases[MOST > 1 ? axes[d].count.peel(batch.group) : 0];
      batch.taps *= int(batch.along[d].taps.value);
    }
    return batch;
  }
};

// A row that no output has.
constexpr int NO_ROW = 0x7fffffff;

// An epilogue for a product whose rows are not the pixels in their order. `places` says where each one belongs.
template <class Base, class Places> struct Placed : Base {
  Places places;

  template <int N> __forceinline__ auto inputs(Place place) const { return Base::template inputs<N>(places(place)); }
  __forceinline__ void store(Place place, const auto& inputs, auto product, bool wanted) const {
    Base::store(places(place), inputs, product, wanted);
  }
};

// Interleaves the phases. What remains of the plane is the group.
template <int DIMS> struct PhasePlaces {
  struct { Divisor phases, steps; u32 first, period, outputs; } axes[DIMS];
  int rows;

  __forceinline__ Place operator()(Place place) const {
    u32 group = place.plane, image = place.row, pixel = 0, pitch = 1;
    bool exists = place.row < rows;
#pragma unroll
    for (const auto& axis : axes) {
      const u32 at = axis.first + axis.phases.peel(group) + axis.steps.peel(image) * axis.period;
      exists &= at < axis.outputs, pixel += at * pitch, pitch *= axis.outputs;
    }
    return {int(group), exists ? int(image * pitch + pixel) : NO_ROW, place.column};
  }
};
