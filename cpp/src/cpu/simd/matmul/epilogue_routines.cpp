// The epilogue for operands of any formats and strides. It decides how to read each once for several vectors.
#include "cpu/simd/matmul/gemm_parts.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {
namespace {

int64_t lanes_in(AllLanes /*lanes*/) { return kWidth; }
int64_t lanes_in(FirstLanes lanes) { return lanes.count; }

void copy_element(void* to, const void* from, int64_t bytes) {
  bytes == 4 ? __builtin_memcpy(to, from, 4) : __builtin_memcpy(to, from, 2);
}

/// Neighbouring vectors of one row. Only a single one may have some of its lanes.
template <int Count, class Lanes>
struct Run {
  template <class Visit>
  [[gnu::always_inline]] void for_each(const Visit& visit) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) visit(i * kWidth, vectors[i]);
  }

  template <class Element, class Combine>
  [[gnu::always_inline]] void take_as(const void* from, const Combine& combine) {
    for_each([&](int64_t i, Floats& x) { x = combine(x, load_floats(static_cast<const Element*>(from) + i, lanes)); });
  }

  /// Replaces each vector by `combine(vector, the matrix's)`.
  template <bool Contiguous, class Combine>
  [[gnu::always_inline]] void take(const Strided& matrix, int64_t row, int64_t column, const Combine& combine) {
    const void* from = at(matrix, row, column);
    float gathered[Count * kWidth];
    if (!Contiguous && matrix.column != 1) {
      const int64_t bytes = bytes_of(matrix.format);
      for (int64_t i = 0; i < Count * lanes_in(lanes); ++i) {
        copy_element(moved(gathered, i * bytes), moved(from, i * matrix.column * bytes), bytes);
      }
      from = gathered;
    }
    if (matrix.format == FloatFormat::Float32) take_as<float>(from, combine);
    else if (matrix.format == FloatFormat::BFloat16) take_as<BFloat16>(from, combine);
    else take_as<Float16>(from, combine);
  }

  template <class Element>
  [[gnu::always_inline]] void put_as(void* to) {
    for_each([&](int64_t i, Floats& x) { store_floats(static_cast<Element*>(to) + i, x, lanes); });
  }

  [[gnu::always_inline]] void put_bf16(void* to, bool natively) {
    if constexpr (Count > 1) {
      if (natively) {
#pragma GCC unroll 2
        for (int i = 0; i < Count; i += 2) {
          const Words run = to_bf16_run(vectors[i], vectors[i + 1]);
          __builtin_memcpy(static_cast<BFloat16*>(to) + i * kWidth, &run, sizeof run);
        }
        return;
      }
    }
    put_as<BFloat16>(to);
  }

  template <bool Contiguous>
  [[gnu::always_inline]] void put(const StridedResult& c, int64_t row, int64_t column, FloatFormat precision,
                                  bool natively) {
    float scattered[Count * kWidth];
    const bool scatters = !Contiguous && c.column != 1;
    void* to = scatters ? scattered : at(c, row, column);
    if (c.format == FloatFormat::Float32) {
      if (precision == FloatFormat::BFloat16) for_each([](int64_t, Floats& x) { x = rounded_to<BFloat16>(x); });
      if (precision == FloatFormat::Float16) for_each([](int64_t, Floats& x) { x = rounded_to<Float16>(x); });
      put_as<float>(to);
    } else {
      c.format == FloatFormat::BFloat16 ? put_bf16(to, natively) : put_as<Float16>(to);
    }
    for (int64_t i = 0; scatters && i < Count * lanes_in(lanes); ++i) {
      copy_element(at(c, row, column + i), moved(scattered, i * bytes_of(c.format)), bytes_of(c.format));
    }
  }

  Lanes lanes;
  Floats vectors[Count];
};

/// `from` starts at the first row and column, and the other operands at 0.
template <bool Contiguous>
[[gnu::always_inline]] inline void finish_runs(const StridedResult& c, const Strided& from, const Epilogue& epilogue,
                                               Span rows, Span columns) {
  const bool natively = has_pairs();
  const auto finish_run = [&](auto run, int64_t row, int64_t column) __attribute__((always_inline)) {
    run.template take<Contiguous>(from, row - rows.begin, column - columns.begin, [](Floats, Floats x) { return x; });
#pragma GCC unroll 2
    for (const Strided& addend : epilogue.addends) {
      if (addend.data != nullptr)
        run.template take<Contiguous>(addend, row, column, [](Floats sum, Floats x) { return sum + x; });
    }
    if (epilogue.relu) run.for_each([](int64_t, Floats& sum) { sum = rectified(sum); });
    if (epilogue.gate.data != nullptr) run.template take<Contiguous>(epilogue.gate, row, column, gated);
    run.template put<Contiguous>(c, row, column, epilogue.precision, natively);
  };
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    int64_t i = columns.begin;
    for (; Contiguous && i + kTileColumns <= columns.end; i += kTileColumns) {
      finish_run(Run<kTileVectors, AllLanes>{}, row, i);
    }
    for (; i < columns.end; i += kWidth) finish_run(Run<1, FirstLanes>{{smaller(columns.end - i, kWidth)}, {}}, row, i);
  }
}

[[gnu::noinline]] void finish_apart(const StridedResult& c, const Strided& from, const Epilogue& epilogue, Span rows,
                                    Span columns) {
  finish_runs<false>(c, from, epilogue, rows, columns);
}

[[gnu::always_inline]] inline void finish_part(const StridedResult& c, const Strided& from, const Epilogue& epilogue,
                                               Span rows, Span columns) {
  const bool contiguous = c.column == 1 && from.column == 1 &&
                          all_operands(epilogue, [](const Strided& matrix) { return matrix.column == 1; });
  contiguous ? finish_runs<true>(c, from, epilogue, rows, columns) : finish_apart(c, from, epilogue, rows, columns);
}

}  // namespace

void finish(const StridedResult& c, const Strided& from, const Epilogue& epilogue, int64_t rows, int64_t columns) {
  finish_part(c, from, epilogue, {0, rows}, {0, columns});
}

void finish_tile(const Gemm& block, const float* sums, int64_t top, int64_t left, int64_t rows, int64_t columns) {
  finish_part(block.c, {sums, kTileColumns, 1}, block.epilogue, {top, top + rows}, {left, left + columns});
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
