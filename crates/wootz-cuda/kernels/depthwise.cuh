// Depthwise and narrow-group convolution in two dimensions, and its weight gradient, by multiply-adds.
// Work:     a thread keeps its filters, or their gradient, in registers, and walks down a strip COLUMNS outputs wide.
//           It reads each input row once, for all the output rows that are still open. Lanes run along the channels.
// Cost:     bound by memory for small depthwise filters, and otherwise by arithmetic.
// Requires: adjacent channels, aligned for vectors of WIDTH; no input dilation; fewer than 2^31 threads.
// Edges:    any size and padding. A group's sums never touch another group's inputs.
// Numerics: wide sums in the filter's order. The gradient's go strip by strip into partial sums, for split_k.cuh.
#pragma once
#include "epilogue.cuh"

// The outputs of an axis that are `residues` apart meet only inputs that are `dilation` apart, and so form a problem
// without dilation. A piece is `length` such outputs.
struct StripAxis {
  Divisor residues, pieces;
  int length, outputs, inputs, stride, padding, dilation;
  int input_bytes, output_pixels;  // from one input, and from one output, to the next

  struct Piece { int input, pixel, count; };

  __forceinline__ Piece peel(u32& index) const {
    const int residue = residues.peel(index), output = residue + pieces.peel(index) * length * int(residues.value);
    u32 count = max(outputs - output + int(residues.value) - 1, 0);
    residues.peel(count);
    return {output * stride - padding, int(u32(output) * output_pixels), min(int(count), length)};
  }
  __forceinline__ int pixel_step() const { return u32(residues.value) * output_pixels; }
};

// A thread has OUTPUTS neighbouring filters of CHANNELS channels: of one group, or if APART of one group each.
// The strides are those of the problem without dilation. Its columns are STEP elements apart, so that every offset in a
// row is a constant.
template <class T_, int CHANNELS_, int OUTPUTS_, bool APART, int WIDTH, int TAPS_Y_, int TAPS_X_, int STRIDE_Y_,
          int STRIDE_X_, int COLUMNS_, i64 STEP>
struct Strips {
  using T = T_;
  static constexpr int CHANNELS = CHANNELS_, OUTPUTS = OUTPUTS_, COLUMNS = COLUMNS_;
  static constexpr int TAPS_Y = TAPS_Y_, TAPS_X = TAPS_X_, STRIDE_Y = STRIDE_Y_, STRIDE_X = STRIDE_X_;
  static constexpr int INPUTS = APART ? OUTPUTS * CHANNELS : CHANNELS, DEPTH = TAPS_Y * TAPS_X * CHANNELS;
  static constexpr int OPEN = ceil_div(TAPS_Y, STRIDE_Y);  // the output rows that an input row may reach
  static constexpr int ROWS = lesser(STRIDE_Y, TAPS_Y), SPAN = (COLUMNS - 1) * STRIDE_X + TAPS_X;
  static_assert(SPAN <= 64 && INPUTS % WIDTH == 0);

  const T* input;
  i64 image_stride;
  StripAxis y, x;
  Divisor threads_across, group_filters;
  int count, first_pixel, image_pixels;

  struct Strip {
    const T* corner;  // the first column's channels in the image's first row
    Either<(SPAN > 32), u64, u32> inside;  // a bit for each column
    int top, pixel, rows, columns;
  };

  __forceinline__ Strip open(u32 index, int filter) const {
    const StripAxis::Piece across = x.peel(index), down = y.peel(index);
    u32 group = filter;
    group_filters.peel(group);
    Strip strip = {stepped(input + index * image_stride + group * CHANNELS, across.input, x.input_bytes), 0, down.input,
                   int(first_pixel + index * image_pixels + down.pixel + across.pixel), down.count, across.count};
#pragma unroll
    for (int i = 0; i < SPAN; ++i)
      strip.inside |= decltype(strip.inside)(u32(across.input + i * x.dilation) < x.inputs) << i;
    return strip;
  }

  // The input rows from the top of one output row's window to the top of the next one's.
  struct Band { Vector<T, WIDTH> at[ROWS][SPAN][INPUTS / WIDTH]; };
  struct WideBand {
    Wide<T> at[ROWS][SPAN][INPUTS];
    __forceinline__ Wide<T> operator()(int row, int column, int output, int channel) const {
      return at[row][column][APART * output * CHANNELS + channel];
    }
  };

  __forceinline__ Band fetch(const Strip& strip, int output_row) const {
    Band band;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const int row = strip.top + (output_row * STRIDE_Y + r) * y.dilation;
      const T* const line = stepped(strip.corner, row, y.input_bytes);
      const auto inside = u32(row) < y.inputs ? strip.inside : 0;
#pragma unroll
      for (int i = 0; i < SPAN; ++i)
#pragma unroll
        for (int part = 0; part < INPUTS / WIDTH; ++part)
          band.at[r][i][part] = load_if<WIDTH>(line + i * STEP + part * WIDTH, inside >> i & 1);
    }
    return band;
  }

  static __forceinline__ WideBand widened(const Band& band) {
    WideBand wide;
#pragma unroll
    for (int i = 0; i < ROWS * SPAN; ++i)
#pragma unroll
      for (int c = 0; c < INPUTS; ++c)
        wide.at[i / SPAN][i % SPAN][c] = widen(band.at[i / SPAN][i % SPAN][c / WIDTH][c % WIDTH]);
    return wide;
  }
};

template <class S, int RESIDENT_, class Epilogue> struct Depthwise {
  using T = typename S::T;
  static constexpr int THREADS = 128, RESIDENT = RESIDENT_, OPEN = S::OPEN, COLUMNS = S::COLUMNS, OUTPUTS = S::OUTPUTS;
  using Filters = Wide<T>[OUTPUTS][S::TAPS_Y][S::TAPS_X][S::CHANNELS];
  using Sums = Wide<T>[OPEN][COLUMNS][OUTPUTS];  // by how many rows ago the output's window began

  S strips;
  const T* weight;
  i64 weight_strides[5];  // group, filter, height, width, channel
  Epilogue epilogue;

  __forceinline__ void load(Filters& filters, int first) const {
    const i64* const strides = weight_strides;
    unrolled<OUTPUTS>([&]<int o>() {
      u32 group = first + o;
      const u32 member = strips.group_filters.peel(group);
      const T* const filter = weight + group * strides[0] + member * strides[1];
#pragma unroll
      for (int i = 0; i < S::DEPTH; ++i) {
        const int y = i / S::CHANNELS / S::TAPS_X, x = i / S::CHANNELS % S::TAPS_X, c = i % S::CHANNELS;
        filters[o][y][x][c] = widen(filter[y * strides[2] + x * strides[3] + c * strides[4]]);
      }
    });
  }

  // Input by input: runs of multiply-adds that share an operand halve the register bank conflicts.
  static __forceinline__ void multiply(Sums& sums, const typename S::WideBand& band, const Filters& filters) {
    unrolled<S::ROWS * S::SPAN>([&]<int at>() {
      constexpr int ROW = at / S::SPAN, COLUMN = at % S::SPAN;
#pragma unroll
      for (int pair = 0; pair < S::CHANNELS * OUTPUTS; ++pair)
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i)
#pragma unroll
          for (int age = OPEN - 1; age >= 0; --age) {
            const int c = pair / OUTPUTS, o = pair % OUTPUTS, x = COLUMN - i * S::STRIDE_X, y = age * S::STRIDE_Y + ROW;
            if (x < 0 || x >= S::TAPS_X || y >= S::TAPS_Y) continue;
            // A sum ages with its first term, which costs no move.
            const Wide<T> before = ROW + x + c > 0 ? sums[age][i][o] : age > 0 ? sums[age - 1][i][o] : 0;
            sums[age][i][o] = multiply_add(band(ROW, COLUMN, o, c), filters[o][y][x][c], before);
          }
    });
  }

  __forceinline__ void run() const {
    u32 index = blockIdx.x * THREADS + threadIdx.x;
    const int filter = strips.threads_across.peel(index) * OUTPUTS;
    if (index >= strips.count) return;
    const auto strip = strips.open(index, filter);
    auto next = strips.fetch(strip, 0);
    Filters filters;
    load(filters, filter);
    Sums sums = {};
#pragma unroll 1
    for (int done = 1 - OPEN; done < strip.rows; ++done) {
      const auto band = S::widened(next);
      next = strips.fetch(strip, done + OPEN);
      multiply(sums, band, filters);
      if (done < 0) continue;
      const u32 pixel = strip.pixel + u32(done) * strips.y.pixel_step();
      finish_together<OUTPUTS, COLUMNS>(epilogue, [&](int i) {
        return Place{0, i < strip.columns ? int(pixel + u32(i) * strips.x.pixel_step()) : epilogue.rows, filter};
      }, [&](int i, int o) { return sums[OPEN - 1][i][o]; });
    }
  }
};

// The threads of a split take every `splits`-th strip. If RAGGED, a strip may have fewer outputs than COLUMNS.
// Their cotangents are STEP elements apart.
template <class S, int RESIDENT_, bool RAGGED, i64 STEP> struct DepthwiseGradient {
  using T = typename S::T;
  static constexpr int THREADS = 128, RESIDENT = RESIDENT_, OPEN = S::OPEN, COLUMNS = S::COLUMNS, OUTPUTS = S::OUTPUTS;
  static constexpr int SUMS = OUTPUTS * S::DEPTH;
  using Sums = Wide<T>[SUMS];

  S strips;
  const T* cotangent;
  Wide<T>* partials;  // [splits, filters, DEPTH]
  int pixel_bytes, splits;

  struct Row { Vector<T, OUTPUTS> at[COLUMNS]; };

  __forceinline__ Row fetch(const typename S::Strip& strip, int row, int filter) const {
    const int pixel = strip.pixel + u32(row) * strips.y.pixel_step();
    const T* const first = stepped(cotangent + filter, pixel, pixel_bytes);
    const int columns = row < strip.rows ? strip.columns : 0;
    Row fetched;
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) fetched.at[i] = load_if<OUTPUTS>(first + i * STEP, (RAGGED ? i : 0) < columns);
    return fetched;
  }

  __forceinline__ void add_strip(Sums& sums, const typename S::Strip& strip, int filter) const {
    auto next = strips.fetch(strip, 0);
    Row next_row = fetch(strip, 0, filter);
    Vector<Wide<T>, OUTPUTS> open[OPEN][COLUMNS] = {};  // cotangents, by how many rows ago their windows began
#pragma unroll 1
    for (int row = 0; row < strip.rows + OPEN - 1; ++row) {
      const auto band = S::widened(next);
#pragma unroll
      for (int age = OPEN - 1; age >= 0; --age)
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) open[age][i] = age > 0 ? open[age - 1][i] : widened(next_row.at[i]);
      next = strips.fetch(strip, row + 1), next_row = fetch(strip, row + 1, filter);

      // Outputs that do not exist are skipped: their zeros would not cancel a NaN.
      unrolled<S::TAPS_Y>([&]<int y>() {
        constexpr int AGE = y / S::STRIDE_Y, RUN = S::TAPS_X * S::CHANNELS;
        if (u32(row - AGE) >= strip.rows) return;
        unrolled<COLUMNS>([&]<int i>() {
          if (RAGGED && i >= strip.columns) return;
#pragma unroll
          for (int term = 0; term < OUTPUTS * RUN; ++term) {
            const int o = term / RUN, x = term % RUN / S::CHANNELS, c = term % S::CHANNELS;
            Wide<T>& sum = sums[o * S::DEPTH + y * RUN + term % RUN];
            sum = multiply_add(band(y % S::STRIDE_Y, i * S::STRIDE_X + x, o, c), open[AGE][i][o], sum);
          }
        });
      });
    }
  }

  __forceinline__ void run() const {
    const u32 shared = dynamic_shared();
    u32 split = blockIdx.x * THREADS + threadIdx.x;
    const int filter = strips.threads_across.peel(split) * OUTPUTS;
    Sums sums = {};
#pragma unroll 1
    for (u32 index = split; split < splits && index < strips.count; index += splits)
      add_strip(sums, strips.open(index, filter), filter);

    // The block's sums are adjacent in memory, and pass through shared memory to be stored in whole lines.
    constexpr int PITCH = SUMS | 1;
    Wide<T>* const staged = &shared_at<Wide<T>>(shared);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) staged[threadIdx.x * PITCH + i] = sums[i];
    __syncthreads();
    const u32 first = blockIdx.x * THREADS, threads = min(THREADS, splits * u32(strips.threads_across.value) - first);
    for (u32 i = threadIdx.x; i < threads * SUMS; i += THREADS)
      partials[first * SUMS + i] = staged[i / SUMS * PITCH + i % SUMS];
  }
};
