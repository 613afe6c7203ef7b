// Copies a strided array into a dense one, with zeros after the channels up to a multiple of WIDTH.
// Work:     a thread gathers one vector, element by element.
// Requires: the last axis is the channels.
#pragma once
#include "operands.cuh"

template <class T, int WIDTH, class Index, int RANK> struct PadChannels {
  static constexpr int THREADS = 256, RESIDENT = 1;

  Axes<Index, RANK> axes;
  Operand<T, Access::Strided, Index, RANK> from;
  Vector<T, WIDTH>* to;
  Divisor vectors_per_line;
  u64 vectors;

  __forceinline__ void run() const {
    const Unsigned<Index> vector = Unsigned<Index>(blockIdx.x) * THREADS + threadIdx.x;
    if (vector >= vectors) return;
    auto line = vector;
    const Index channel = vectors_per_line.peel(line) * WIDTH, left = Index(axes.lengths[RANK - 1].value) - channel;
    const T* const first = from.address(axes.locate(line, channel));
    to[vector] = make_vector<WIDTH>([&](int i) { return i < left ? first[i * from.strides.along[RANK - 1]] : T{}; });
  }
};
