#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/kernels/normalization/row_tiles.h"
#include "cpu/kernels/normalization/stored_operand.h"
#include "cpu/simd/normalization/softmax_routines.h"

namespace hetu::cpu_kernels {
namespace {

template <class T>
using WideTile = std::array<T, RowTile::kElements>;

template <class T>
using TileNumbers = std::array<T, RowTile::kRows>;

constexpr auto kNothingToDo = [](const auto&... /*arguments*/) {};

/// A kernel that calls `body(launch, tiles, routines)`, for the tiles of its first input.
template <class T, class Body>
Prepared over_tiles(const KernelSpec& spec, const Body& body) {
  WorkspaceLayout layout;
  const RowTiles<T> tiles(spec, spec.inputs[0], layout);
  return make_kernel([=, &routines = simd::softmax_routines<T>()](const Launch& launch) {
    body(launch, tiles, routines);
  }, layout.bytes);
}

template <class T>
Prepared softmax(const KernelSpec& spec) {
  return over_tiles<T>(spec, [](const Launch& launch, const RowTiles<T>& tiles, const auto& routines) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    if (!tiles.cuts_rows()) {
      tiles.for_each([&](const RowTile& tile) { routines.softmax(y + tile.place, x + tile.place, tile.rows); });
      return;
    }
    const auto add = [&](const RowTile& tile, RowSums<T> sums) {
      routines.exponentials(y + tile.place, sums.shifts, sums.totals, x + tile.place, tile.rows);
    };
    tiles.run(launch, add, kNothingToDo, [&](const RowTile& tile, RowSums<T> sums, T weight) {
      const T factor = *sums.totals == 0 ? 0 : weight / *sums.totals;
      routines.rescale(y + tile.place, y + tile.place, 0, factor, nullptr, tile.elements());
    });
  });
}

template <class T>
Prepared softmax_gradient(const KernelSpec& spec) {
  return over_tiles<T>(spec, [](const Launch& launch, const RowTiles<T>& tiles, const auto& routines) {
    const T* g = launch.get<T>(0);
    const T* y = launch.get<T>(1);
    T* dx = launch.get<T>(2);
    if (!tiles.cuts_rows()) {
      tiles.for_each([&](const RowTile& tile) {
        routines.softmax_gradient(dx + tile.place, g + tile.place, y + tile.place, tile.rows);
      });
      return;
    }
    const auto add = [&](const RowTile& tile, RowSums<T> sums) {
      *sums.shifts = 0;
      routines.sums(sums.totals, g + tile.place, y + tile.place, tile.rows);
    };
    tiles.run(launch, add, kNothingToDo, [&](const RowTile& tile, RowSums<T> sums, T /*weight*/) {
      routines.rescale(dx + tile.place, g + tile.place, *sums.totals, 1, y + tile.place, tile.elements());
    });
  });
}

/// Writes the logarithms of the totals of `rows` to their places in `log_totals`.
template <class T>
void take_logarithms(const simd::Routines<T>& loops, T* log_totals, Range rows, const T* totals) {
  const simd::Source<T> source{totals, -1};
  loops.elementwise[static_cast<size_t>(Elementwise::Log)](log_totals + rows.begin, &source, rows.size());
}

/// A row that is all -inf has that as its log_total too, and their difference would be NaN.
template <class T>
T unless_masked(T log_total) {
  return log_total == -INFINITY ? 0 : log_total;
}

template <class T>
Prepared log_softmax(const KernelSpec& spec) {
  const simd::Routines<T>& loops = simd::routines<T>();
  return over_tiles<T>(spec, [&loops](const Launch& launch, const RowTiles<T>& tiles, const auto& routines) {
    const T* x = launch.get<T>(0);
    T* log_totals = launch.get<T>(2);
    const auto add = [&](const RowTile& tile, RowSums<T> sums) {
      routines.exponentials(nullptr, sums.shifts, sums.totals, x + tile.place, tile.rows);
    };
    const auto conclude = [&](Range rows, RowSums<T> sums) {
      take_logarithms(loops, log_totals, rows, sums.totals);
      std::transform(log_totals + rows.begin, log_totals + rows.end, sums.totals, unless_masked<T>);
    };
    tiles.run(launch, add, conclude, [&](const RowTile& tile, RowSums<T> sums, T /*weight*/) {
      routines.logarithms(launch.get<T>(1) + tile.place, x + tile.place, sums.shifts, sums.totals, tile.rows);
    });
  });
}

template <class T>
Prepared log_softmax_gradient(const KernelSpec& spec) {
  return over_tiles<T>(spec, [](const Launch& launch, const RowTiles<T>& tiles, const auto& routines) {
    const T* g = launch.get<T>(0);
    const auto add = [&](const RowTile& tile, RowSums<T> sums) {
      std::fill_n(sums.shifts, tile.rows.count, 0);
      routines.sums(sums.totals, g + tile.place, nullptr, tile.rows);
    };
    const auto negate = [](Range rows, RowSums<T> sums) {
      std::transform(sums.totals, sums.totals + rows.size(), sums.totals, std::negate());
    };
    tiles.run(launch, add, negate, [&](const RowTile& tile, RowSums<T> sums, T /*weight*/) {
      T* dx = launch.get<T>(3) + tile.place;
      const T* zeros = sums.shifts;
      routines.probabilities(dx, launch.get<T>(1) + tile.place, zeros, zeros, sums.totals, g + tile.place, tile.rows);
      for (int64_t i = 0; i < tile.rows.count; ++i) {
        if (launch.get<T>(2)[tile.row + i] == -INFINITY) std::fill_n(dx + i * tile.rows.width, tile.rows.width, 0);
      }
    });
  });
}

template <class T>
Prepared softmax_terms(const KernelSpec& spec) {
  const auto x = StoredOperand<T>::input(spec, 0);
  const size_t outputs = spec.inputs.size();
  const int64_t width = spec.inputs[0].shape().back();
  const simd::Routines<T>& loops = simd::routines<T>();
  return over_tiles<T>(spec, [=, &loops](const Launch& launch, const RowTiles<T>& tiles, const auto& routines) {
    const auto add = [&](const RowTile& tile, RowSums<T> sums) {
      alignas(simd::kMaxVectorBytes) WideTile<T> wide;
      const T* logits = x.read(launch, tile.place, tile.elements(), wide.data());
      routines.exponentials(nullptr, sums.shifts, sums.totals, logits, tile.rows);
    };
    const auto conclude = [&](Range rows, RowSums<T> sums) {
      take_logarithms(loops, launch.get<T>(outputs), rows, sums.totals);
      std::copy_n(sums.shifts, rows.size(), launch.get<T>(outputs + 1) + rows.begin);
      for (int64_t row = rows.begin; row < rows.end && outputs == 2; ++row) {
        const int64_t chosen = launch.get<int64_t>(1)[row];
        T wide = 0;
        launch.get<T>(outputs + 2)[row] =
            chosen < 0 ? 0 : *x.read(launch, row * width + chosen, 1, &wide) - sums.shifts[row - rows.begin];
      }
    };
    tiles.run(launch, add, conclude, kNothingToDo);
  });
}

template <class T>
Prepared softmax_terms_gradient(const KernelSpec& spec) {
  const auto x = StoredOperand<T>::input(spec, 0);
  const auto dx = StoredOperand<T>::first_output(spec);
  const bool has_classes = spec.inputs.size() > 4;
  return over_tiles<T>(spec, [=](const Launch& launch, const RowTiles<T>& tiles, const auto& routines) {
    tiles.for_each([&](const RowTile& tile) {
      const auto numbers = [&](size_t argument) { return launch.get<T>(argument) + tile.row; };
      const auto [count, width] = tile.rows;
      alignas(simd::kMaxVectorBytes) WideTile<T> wide;
      TileNumbers<T> log_totals;
      std::transform(numbers(1), numbers(1) + count, log_totals.begin(), unless_masked<T>);
      T* out = dx.target(launch, tile.place, wide.data());
      routines.probabilities(out, x.read(launch, tile.place, tile.elements(), wide.data()), numbers(2),
                             log_totals.data(), numbers(3), nullptr, tile.rows);
      for (int64_t i = 0; i < count && has_classes; ++i) {
        const int64_t chosen = launch.get<int64_t>(4)[tile.row + i];
        const int64_t column = chosen - tile.column;
        if (chosen < 0) std::fill_n(out + i * width, width, 0);
        else if (column >= 0 && column < width) out[i * width + column] += numbers(5)[i];
      }
      dx.commit(launch, tile.place, tile.elements(), wide.data());
    });
  });
}

/// A kernel that shares out the rows of `logits`, and calls `body(routines, row, scalar, rows)` for each share.
/// `row(i)` is the share's part of argument `i`, and `scalar(i)` that of an argument with one number a row.
template <class Body>
Prepared over_rows(const KernelSpec& spec, const View& logits, const Body& body) {
  const int64_t width = logits.shape().back();
  const int64_t rows = logits.shape().slice(0, logits.shape().rank() - 1).elements();
  const int parts = parts_for(logits.elements(), kGrain / 4, spec.threads);
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, &routines = simd::softmax_routines<T>()](const Launch& launch) {
      parallel_for(rows, parts, [&](Range range) {
        body(routines, [&](size_t i) { return launch.get<T>(i) + range.begin * width; },
             [&](size_t i) { return launch.get<T>(i) + range.begin; }, simd::Rows{range.size(), width});
      });
    });
  });
}

}  // namespace

Prepared prepare_softmax(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return softmax<T>(spec); });
}

Prepared prepare_softmax_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return softmax_gradient<T>(spec); });
}

Prepared prepare_log_softmax(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return log_softmax<T>(spec); });
}

Prepared prepare_log_softmax_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return log_softmax_gradient<T>(spec); });
}

Prepared prepare_softmax_terms(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return softmax_terms<T>(spec); });
}

Prepared prepare_softmax_terms_gradient(const KernelSpec& spec) {
  return for_stored_operands(spec, spec.inputs.subspan(1), [&]<class T>(T) { return softmax_terms_gradient<T>(spec); });
}

Prepared prepare_cross_entropy(const KernelSpec& spec) {
  return over_rows(spec, spec.inputs[0], [](const auto& routines, auto row, auto scalar, simd::Rows rows) {
    routines.cross_entropy(scalar(2), row(0), row(1), rows);
  });
}

Prepared prepare_cross_entropy_gradient(const KernelSpec& spec) {
  return over_rows(spec, spec.inputs[1], [](const auto& routines, auto row, auto scalar, simd::Rows rows) {
    routines.cross_entropy_gradient(row(3), scalar(0), row(1), row(2), rows);
  });
}

}  // namespace hetu::cpu_kernels
