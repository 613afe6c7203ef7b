// Rows: softmax, logsumexp, RMS norm and layer norm along the last axis.
// Work:     a team takes a row, and each member keeps its first HELD groups of GROUP neighbours in registers.
// Cost:     bound by memory bandwidth. Only what the registers cannot hold is read again, from L2.
// Requires: GROUP divides the length.
// Numerics: wide sums in an order that follows from the team and GROUP; a result is rounded once.
#pragma once
#include "formula.cuh"
#include "team.cuh"

enum class RowsOp { Softmax, LogSumExp, RmsNorm, LayerNorm };

template <RowsOp OP, class T, class Source, int GROUP, int HELD, Access ACCESS> struct Rows {
  static constexpr int THREADS = 1024, RESIDENT = 1;
  using Index = typename Source::Index;
  using Count = Unsigned<Index>;
  using W = Wide<T>;

  Source source;
  Operand<T, ACCESS, Index, 1> weight, bias, output;  // the first two may be null
  u64 rows, length;
  Scalar<W> eps;
  Team team;

  // This thread's part of a row.
  struct Part {
    const Rows& kernel;
    Count start, end;
    Vector<T, GROUP> held[HELD];

    __forceinline__ Count column(Count i) const { return (kernel.team.member() + i * kernel.team.size()) * GROUP; }

    // The groups from number `first` on. Past the end it reads the row's start, and so needs no branch.
    template <int COUNT> __forceinline__ void read(Vector<T, GROUP> (&groups)[COUNT], Count first) const {
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        groups[i] = evaluate<GROUP>(kernel.source, start + (column(first + i) < end ? column(first + i) : 0));
    }

    __forceinline__ void for_each(auto visit) const {
      const auto visit_all = [&]<int COUNT>(const Vector<T, GROUP> (&groups)[COUNT], Count first) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
          if (column(first + i) < end) visit(widened(groups[i]), column(first + i));
      };
      visit_all(held, 0);
      constexpr int AHEAD = lesser(HELD, 8 / GROUP);  // more would spill
#pragma unroll 1
      for (Count first = HELD; column(first) < end; first += AHEAD) {
        Vector<T, GROUP> further[AHEAD];
        read(further, first);
        visit_all(further, first);
      }
    }

    // Combines term(x) over the whole row.
    template <class Op> __forceinline__ W fold(auto term) const {
      W total = Op::template identity<W>();
      for_each([&](Vector<W, GROUP> x, Count) {
#pragma unroll
        for (int i = 0; i < GROUP; ++i) total = Op::of(total, term(x[i]));
      });
      return kernel.team.template combine<THREADS>(total, [](W x, W y) { return Op::of(x, y); });
    }

    __forceinline__ void write(auto result) const {
      for_each([&](Vector<W, GROUP> x, Count at) {
        auto y = make_vector<GROUP>([&](int i) { return result(x[i]); });
        if constexpr (OP != RowsOp::Softmax) {
          if (kernel.weight.data) y = each<op::Mul>(y, widened(kernel.weight.template load<GROUP>({Index(at)})));
          if (kernel.bias.data) y = each<op::Add>(y, widened(kernel.bias.template load<GROUP>({Index(at)})));
        }
        kernel.output.store({Index(start + at)}, rounded<T>(y));
      });
    }
  };

  __forceinline__ void run() const {
    const Count row = team.job<Count>();
    const bool exists = row < Count(rows);
    Part part = {*this, exists ? row * Count(length) : 0, exists ? Count(length) : 0};
    part.read(part.held, 0);
    const auto itself = [](W x) { return x; };

    if constexpr (OP == RowsOp::Softmax || OP == RowsOp::LogSumExp) {
      const W high = part.template fold<op::Max>(itself);
      const auto share = [=](W x) { return exp(x - high); };
      const W sum = part.template fold<op::Add>(share), scale = 1 / sum;
      if constexpr (OP == RowsOp::Softmax) part.write([=](W x) { return share(x) * scale; });
      else if (exists && team.member() == 0) output.data[row] = narrow<T>(isfinite(high) ? high + log(sum) : high);
    } else {
      const W count = Count(length), mean = OP == RowsOp::LayerNorm ? part.template fold<op::Add>(itself) / count : 0;
      const W squares = part.template fold<op::Add>([=](W x) { return (x - mean) * (x - mean); });
      const W scale = 1 / sqrt(squares / count + eps.value);
      part.write([=](W x) { return (x - mean) * scale; });
    }
  }
};
