// Products of a sparse and a dense matrix. Summing a row of the result in registers is several times as fast as adding
// into it entry by entry, so the transpose of a matrix that comes back unchanged is made once, and kept.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/rewrite/fused_rows.h"
#include "hetu/core/sparse.h"

namespace hetu::cpu_kernels {
namespace {

simd::SparseRows rows_of(const CsrMatrix& matrix) {
  return {static_cast<const int32_t*>(matrix.row_starts.data()),
          static_cast<const int32_t*>(matrix.column_indices.data()), matrix.values.data(),
          matrix.values.dtype() == DType::Float64, matrix.rows};
}

/// Each row of the result has its entries in the order of their columns.
template <class Value>
CsrMatrix transposed(const CsrMatrix& matrix) {
  const simd::SparseRows from = rows_of(matrix);
  const int64_t entries = from.starts[from.rows];
  // Filling a row moves its start on to that of the next, one place further down.
  const Tensor places = Tensor::full({matrix.columns + 2}, 0, DType::Int32);
  const CsrMatrix result{matrix.columns, matrix.rows, places.rows(0, matrix.columns + 1),
                         Tensor::empty({entries}, DType::Int32), Tensor::empty({entries}, matrix.values.dtype())};
  auto* starts = static_cast<int32_t*>(places.data());
  auto* columns = static_cast<int32_t*>(result.column_indices.data());
  auto* values = static_cast<Value*>(result.values.data());
  for (int64_t entry = 0; entry < entries; ++entry) ++starts[int64_t{from.columns[entry]} + 2];
  std::partial_sum(starts, starts + places.elements(), starts);
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t entry = from.starts[row]; entry < from.starts[row + 1]; ++entry) {
      const int32_t place = starts[int64_t{from.columns[entry]} + 1]++;
      columns[place] = static_cast<int32_t>(row);
      values[place] = static_cast<const Value*>(from.values)[entry];
    }
  }
  return result;
}

/// Whether a column has more entries than one running sum may add up. `counts` has room for each column.
bool has_long_column(const CsrMatrix& matrix, int32_t* counts) {
  const simd::SparseRows rows = rows_of(matrix);
  const std::span columns(rows.columns, static_cast<size_t>(rows.starts[rows.rows]));
  if (std::ssize(columns) <= simd::kMostInOrder) return false;
  std::fill_n(counts, matrix.columns, 0);
  return std::ranges::any_of(columns, [&](int32_t column) { return ++counts[column] > simd::kMostInOrder; });
}

/// A copy of a matrix, by which a change in place is noticed, and its transpose.
struct Transposition {
  explicit Transposition(const CsrMatrix& matrix)
      : original{matrix.rows, matrix.columns, matrix.row_starts.copy_to(cpu()), matrix.column_indices.copy_to(cpu()),
                 matrix.values.copy_to(cpu())},
        result(matrix.values.dtype() == DType::Float64 ? transposed<double>(matrix) : transposed<float>(matrix)) {}

  bool is_of(const CsrMatrix& matrix, int threads) const {
    if (matrix.type() != original.type() || matrix.values.type() != original.values.type()) return false;
    const int parts = parts_for(matrix.values.elements(), kGrain, threads);
    std::atomic same{true};
    parallel_parts(parts, [&](int part) {
      for (const auto array : {&CsrMatrix::row_starts, &CsrMatrix::column_indices, &CsrMatrix::values}) {
        const Range bytes = share_of(static_cast<int64_t>((matrix.*array).bytes()), part, parts);
        const auto share = [&](const CsrMatrix& of) {
          return static_cast<const char*>((of.*array).data()) + bytes.begin;
        };
        if (same && std::memcmp(share(matrix), share(original), static_cast<size_t>(bytes.size())) != 0) same = false;
      }
    });
    return same;
  }

  CsrMatrix original;
  CsrMatrix result;
};

/// One kernel's memory of its matrix. Runs that use it at once take turns.
class TransposeCache {
 public:
  using Kept = std::shared_ptr<const Transposition>;

  /// Null only if transposing is not worth its while, and would not change a bit of the product.
  Kept find(const CsrMatrix& matrix, int32_t* counts, int threads) {
    const bool is_thin = matrix.values.elements() <= 2 * matrix.columns;
    if (is_thin && !has_long_column(matrix, counts)) return nullptr;
    const std::scoped_lock lock(mutex_);
    const void* previous = std::exchange(address_, matrix.values.data());
    if (kept_ && kept_->is_of(matrix, threads)) return kept_;
    const Kept stale = std::exchange(kept_, latest());
    if (kept_ && kept_ != stale && kept_->is_of(matrix, threads)) return kept_;
    // A matrix that lies elsewhere than the last one may well be for this step only.
    const bool returns = previous == nullptr || previous == address_;
    const bool transposes = is_thin || returns || has_long_column(matrix, counts);
    kept_ = transposes ? latest(std::make_shared<const Transposition>(matrix)) : nullptr;
    return kept_;
  }

 private:
  /// The last one that any kernel made, after noting `made`: the layers of a model mostly share their matrix.
  static Kept latest(const Kept& made = nullptr) {
    static std::mutex mutex;
    static std::weak_ptr<const Transposition> last;
    const std::scoped_lock lock(mutex);
    if (made) last = made;
    return last.lock();
  }

  std::mutex mutex_;
  const void* address_ = nullptr;
  Kept kept_;
};

/// Multiplies by the transpose of a matrix without making it. Threads own rows of the result. A batch of entries at a
/// time is dealt out to its owners in order, so each entry is read by one thread, and each sum keeps its order.
template <class T>
class TransposedProduct {
 public:
  TransposedProduct(simd::Rows result, int parts, WorkspaceLayout& layout)
      : add_terms_(simd::row_routines<T>().add_terms),
        result_(result),
        parts_(parts),
        batch_(parts == 1 ? 1024 : 1 << 16),
        terms_(layout.add<simd::ScaledRow<T>>(batch_)),
        places_(layout.add<int32_t>(parts, parts)) {}

  void run(const Launch& launch, const simd::SparseRows& matrix) const {
    T* out = launch.get<T>(2);
    parallel_for(result_.count * result_.width, parts_,
                 [&](Range own) { std::fill(out + own.begin, out + own.end, 0); });
    for (int64_t first = 0, entries = matrix.starts[matrix.rows]; first < entries; first += batch_) {
      const Range batch{first, std::min(first + batch_, entries)};
      const int parts = parts_for(batch.size(), 512, parts_);
      deal(launch, matrix, batch, parts);
      // Where the last part has stopped writing for an owner, that owner's terms end.
      const int32_t* ends = places_.in(launch, parts - 1);
      parallel_parts(parts, [&](int part) {
        const int32_t begin = part == 0 ? 0 : ends[part - 1];
        add_terms_(out, launch.get<T>(1), result_.width, terms_.in(launch) + begin, ends[part] - begin);
      });
    }
  }

 private:
  void deal(const Launch& launch, const simd::SparseRows& matrix, Range batch, int parts) const {
    const auto owner_of = [scale = (int64_t{parts} << 32) / result_.count](int32_t row) { return row * scale >> 32; };
    const auto share = [&](int part) {
      const Range own = share_of(batch.size(), part, parts);
      return Range{batch.begin + own.begin, batch.begin + own.end};
    };
    parallel_parts(parts, [&](int part) {
      int32_t* counts = places_.in(launch, part);
      std::fill_n(counts, parts, 0);
      const Range own = share(part);
      for (int64_t entry = own.begin; entry < own.end && parts > 1; ++entry) ++counts[owner_of(matrix.columns[entry])];
    });
    for (int32_t owner = 0, place = 0; owner < parts; ++owner) {
      for (int part = 0; part < parts; ++part) place += std::exchange(places_.in(launch, part)[owner], place);
    }
    parallel_parts(parts, [&](int part) {
      const simd::SparseRows a = matrix;
      int32_t* places = places_.in(launch, part);
      simd::ScaledRow<T>* terms = terms_.in(launch);
      const Range own = share(part);
      auto row = static_cast<int32_t>(std::upper_bound(a.starts, a.starts + a.rows, own.begin) - a.starts - 1);
      for (int64_t entry = own.begin; entry < own.end; ++entry) {
        // Whether a row ends here cannot be predicted, but empty ones are rarer.
        row += entry >= a.starts[row + 1] ? 1 : 0;
        while (entry >= a.starts[row + 1]) ++row;
        const T value = a.values_are_double ? static_cast<T>(static_cast<const double*>(a.values)[entry])
                                            : static_cast<T>(static_cast<const float*>(a.values)[entry]);
        terms[places[owner_of(a.columns[entry])]++] = {a.columns[entry], row, value};
      }
    });
  }

  decltype(simd::RowRoutines<T>::add_terms) add_terms_;
  simd::Rows result_;
  int parts_;
  int64_t batch_;
  WorkspaceLayout::Array<simd::ScaledRow<T>> terms_;
  WorkspaceLayout::Array<int32_t> places_;
};

}  // namespace

Prepared prepare_csr_matmul(const KernelSpec& spec) {
  const int64_t rows = spec.outputs[0].shape()[0];
  const int64_t width = spec.outputs[0].shape()[1];
  const int parts = parts_for(std::max(rows, spec.inputs[1].shape()[0]) * (width + 8), kGrain / 4, spec.threads);
  const bool relu = &spec.primitive == &kCsrMatmulRelu;
  const auto cache = spec.attributes.flag("transposed") ? std::make_shared<TransposeCache>() : nullptr;
  WorkspaceLayout layout;
  const auto counts = layout.add<int32_t>(cache ? rows : 0);
  return for_dtype(spec, [&]<class T>(T) {
    std::optional<TransposedProduct<T>> directly;
    if (cache) directly.emplace(simd::Rows{rows, width}, parts, layout);
    const auto body = [=, &routines = simd::row_routines<T>()](const Launch& launch) {
      const CsrMatrix& given = *launch.get<CsrMatrix>(0);
      const std::shared_ptr<const Transposition> kept = cache ? cache->find(given, counts.in(launch), parts) : nullptr;
      const simd::SparseRows matrix = rows_of(kept ? kept->result : given);
      T* out = launch.get<T>(2);
      // Where both ways are open, they add the same terms in the same order.
      if (directly && !kept) return directly->run(launch, matrix);
      const int64_t items = parts * std::min<int64_t>(rows * width / (parts * kGrain) + 1, 32);
      share_items(items, parts, [&](int64_t item, int /*worker*/) {
        const simd::Span own = share_of_lists(matrix.starts, matrix.rows, item, items);
        routines.product(out + own.begin * width, matrix, launch.get<T>(1), width, own, relu);
      });
    };
    return make_kernel(body, layout.bytes);
  });
}

}  // namespace hetu::cpu_kernels
