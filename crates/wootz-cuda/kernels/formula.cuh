// What a formula is made of. The host writes the struct itself (see formula.rs), which has:
//   Index, axes     the shape over which it is evaluated
//   WIDTH           the most neighbours along the last axis that one call may cover
//   COMPUTES, LIGHT whether it has any operation, and whether they need few registers
//   load<N>(point)  reads N neighbours of every input
//   apply<N>(point, inputs, product, wanted)
//                   computes, then writes the outputs if wanted; with no outputs, it returns the result
// Reading is apart from computing so that a kernel can have several reads in flight before its first store.
#pragma once
#include "operands.cuh"
#include "ops.cuh"

// The results at N positions in row-major order, from a multiple of N on.
template <int N, class Formula>
__forceinline__ auto evaluate(const Formula& formula, Unsigned<typename Formula::Index> position) {
  if constexpr (N <= Formula::WIDTH) {
    const auto at = formula.axes.locate(position);
    return formula.template apply<N>(at, formula.template load<N>(at));
  } else {
    return make_vector<N>([&](int i) { return evaluate<1>(formula, position + i)[0]; });
  }
}
