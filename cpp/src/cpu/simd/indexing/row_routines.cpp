#include "cpu/simd/indexing/row_routines.h"

#include "cpu/simd/half_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int kMostVectors = 8;
constexpr int64_t kLine = 64;

/// How many rows ahead to ask for, and for which cache.
template <int64_t Ahead, int Locality>
struct Fetching {
  static constexpr int64_t kAhead = Ahead;
  [[gnu::always_inline]] static void fetch(const char* line) { __builtin_prefetch(line, 0, Locality); }
};

// The rows of a large table are in no cache, and the second level can wait for more of them at once than the first.
using NearRows = Fetching<16, 3>;
using FarRows = Fetching<32, 2>;

template <class T, class Value>
struct WeightedEntries {
  using Fetch = NearRows;

  const T* row(int64_t entry) const { return b + columns[entry] * width; }
  Vector<T> term(int64_t entry, Vector<T> x) const { return x * static_cast<T>(values[entry]); }

  const int32_t* columns;
  const Value* values;
  const T* b;
  int64_t width;
};

template <class T, class Element>
struct ListedEntries {
  using Fetch = FarRows;

  const Element* row(int64_t entry) const { return b + rows[entry] * stride; }
  Vector<T> term(int64_t entry, Vector<T> x) const { return x * weights[entry & weight_mask]; }

  const int64_t* rows;
  int64_t stride;
  const T* weights;
  int64_t weight_mask;  // 0 if all share one
  const Element* b;
};

template <class Element, class Lanes>
[[gnu::always_inline]] inline auto load_widened(const Element* from, Lanes lanes) {
  if constexpr (__is_same(Element, double)) return load(from, lanes);
  else return load_floats(from, lanes);
}

template <class T>
struct Problem {
  T* out;
  const int32_t* starts;
  int64_t entries;
  int64_t width;
  Span rows;
  bool relu;
  int64_t out_stride = width;
};

/// `Vectors` vectors of each row, from the column `first` on, summed in registers. The last starts at `last`.
template <int Vectors, class T, class Entries, class Lanes>
struct Strip {
  struct Sums {
    Vector<T> of[Vectors];
  };

  int64_t column(int v) const { return v == Vectors - 1 ? last : first + v * kLanes<T>; }

  [[gnu::always_inline]] Sums in_order(int64_t begin, int64_t end) const {
    constexpr int64_t kElementBytes = sizeof(*entries.row(0));
    constexpr int64_t kBytes = Vectors * kLanes<T> * kElementBytes;
    using Fetch = Entries::Fetch;
    Sums sums{};
    for (int64_t entry = begin; entry < end; ++entry) {
      const auto* next = reinterpret_cast<const char*>(entries.row(smaller(entry + Fetch::kAhead, known - 1)) + first);
#pragma GCC unroll 8
      for (int64_t byte = 0; byte < kBytes; byte += kLine) Fetch::fetch(next + byte);
      // A row that does not start a line ends in one more.
      if (kBytes <= kLine || width * kElementBytes % kLine != 0)
        Fetch::fetch(next + smaller(kBytes, (width - first) * kElementBytes) - 1);
      const auto* from = entries.row(entry);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums.of[v] += entries.term(entry, load_widened(from + column(v), lanes));
    }
    return sums;
  }

  /// Takes a copy, so that the caller's stays in registers.
  // NOLINTNEXTLINE(misc-no-recursion): 23 deep at most
  [[gnu::noinline]] static Sums in_halves(const Strip strip, int64_t begin, int64_t end) {
    if (end - begin <= kMostInOrder) return strip.in_order(begin, end);
    Sums sums = in_halves(strip, begin, (begin + end) / 2);
    const Sums rest = in_halves(strip, (begin + end) / 2, end);
    for (int v = 0; v < Vectors; ++v) sums.of[v] += rest.of[v];
    return sums;
  }

  [[gnu::always_inline]] void write(T* out, const Sums& sums, bool relu) const {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      Vector<T> sum = sums.of[v];
      if (relu) sum = sum < Vector<T>{} ? Vector<T>{} : sum;
      store(out + column(v), sum, lanes);
    }
  }

  Entries entries;
  int64_t known;
  int64_t width;
  int64_t first;
  int64_t last;
  Lanes lanes;
};

template <int Vectors, class T, class Entries, class Lanes>
void sum_strip(const Problem<T> problem, const Entries entries, int64_t first, int64_t last, Lanes lanes) {
  const Strip<Vectors, T, Entries, Lanes> strip{entries, problem.entries, problem.width, first, last, lanes};
  T* out = problem.out;
  for (int64_t row = problem.rows.begin; row < problem.rows.end; ++row, out += problem.out_stride) {
    const int64_t begin = problem.starts[row];
    const int64_t end = problem.starts[row + 1];
    if (end - begin > kMostInOrder) [[unlikely]]
      strip.write(out, strip.in_halves(strip, begin, end), problem.relu);
    else strip.write(out, strip.in_order(begin, end), problem.relu);
  }
}

template <int Vectors = kMostVectors, class T, class Entries>
void sum_strip_of(int64_t vectors, const Problem<T>& problem, const Entries& entries, int64_t first) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return sum_strip_of<Vectors - 1>(vectors, problem, entries, first);
  }
  // At the end of a row the last vector overlaps the one before it, which costs less than a mask.
  const int64_t last = smaller(first + (Vectors - 1) * kLanes<T>, problem.width - kLanes<T>);
  sum_strip<Vectors>(problem, entries, first, last, AllLanes{});
}

template <class T, class Entries>
void sum_rows(const Problem<T>& problem, const Entries& entries) {
  if (problem.width < kLanes<T>) return sum_strip<1>(problem, entries, 0, 0, FirstLanes{problem.width});
  int64_t left = (problem.width + kLanes<T> - 1) / kLanes<T>;
  for (int64_t first = 0, strips = (left + kMostVectors - 1) / kMostVectors; strips > 0; --strips) {
    const int64_t vectors = (left + strips - 1) / strips;
    sum_strip_of(vectors, problem, entries, first);
    first += vectors * kLanes<T>;
    left -= vectors;
  }
}

template <class T>
void product(T* out, const SparseRows& a, const T* b, int64_t width, Span rows, bool relu) {
  const auto with = [&]<class Value>(const Value* values) {
    sum_rows(Problem<T>{out, a.starts, a.starts[rows.end], width, rows, relu},
             WeightedEntries<T, Value>{a.columns, values, b, width});
  };
  a.values_are_double ? with(static_cast<const double*>(a.values)) : with(static_cast<const float*>(a.values));
}

template <class T, class Element>
void sum_lists(T* out, const RowLists<T>& lists, const void* b, int64_t width, Span rows) {
  static constexpr T kOne = 1;
  const bool plain = lists.weights == nullptr;
  sum_rows(Problem<T>{out, lists.starts, lists.entries, width, rows, false,
                      lists.out_stride != 0 ? lists.out_stride : width},
           ListedEntries<T, Element>{lists.rows, lists.stride, plain ? &kOne : lists.weights, plain ? 0 : -1,
                                     static_cast<const Element*>(b)});
}

/// Asks for the start of a row of `bytes`.
template <class Fetch>
[[gnu::always_inline]] inline void fetch_row(const void* row, int64_t bytes) {
  const int64_t fetched = smaller(bytes, 4 * kLine);
  for (int64_t byte = 0; byte < fetched; byte += kLine) Fetch::fetch(static_cast<const char*>(row) + byte);
  if (bytes % kLine != 0) Fetch::fetch(static_cast<const char*>(row) + fetched - 1);
}

template <class T>
void add_terms(T* out, const T* b, int64_t width, const ScaledRow<T>* terms, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    const ScaledRow<T> next = terms[smaller(k + NearRows::kAhead, count - 1)];
    fetch_row<NearRows>(out + next.to * width, width * int64_t{sizeof(T)});
    fetch_row<NearRows>(b + next.from * width, width * int64_t{sizeof(T)});
    const T value = terms[k].value;
    const T* from = b + terms[k].from * width;
    T* to = out + terms[k].to * width;
    for_vectors<T>(width, [&](int64_t i, auto lanes) {
      store(to + i, load(to + i, lanes) + load(from + i, lanes) * value, lanes);
    });
  }
}

template <class T>
void dot(T* out, const T* a, const int64_t* a_ids, const T* b, const int64_t* b_ids, Rows size) {
  const int64_t width = size.width;
  for (int64_t k = 0; k < size.count; ++k) {
    const int64_t next = smaller(k + FarRows::kAhead, size.count - 1);
    fetch_row<FarRows>(a + larger(a_ids[next], 0) * width, width * int64_t{sizeof(T)});
    fetch_row<FarRows>(b + larger(b_ids[next], 0) * width, width * int64_t{sizeof(T)});
    const auto product = [&](int64_t i, auto lanes) {
      return load(a + a_ids[k] * width + i, lanes) * load(b + b_ids[k] * width + i, lanes);
    };
    out[k] = a_ids[k] < 0 || b_ids[k] < 0 ? 0 : static_cast<T>(sum_of<T>(width, product));
  }
}

template <class T>
[[gnu::always_inline]] inline void fill_row(T* out, T value, int64_t width) {
  for_vectors<T>(width, [&](int64_t i, auto lanes) { store(out + i, Vector<T>{} + value, lanes); });
}

template <class T>
void spread_squares(T* out, const T* rows, Rows size) {
  for (int64_t k = 0; k < size.count; ++k, rows += size.width, out += size.width) {
    const auto square = [&](int64_t i, auto lanes) { return load(rows + i, lanes) * load(rows + i, lanes); };
    fill_row(out, static_cast<T>(sum_of<T>(size.width, square)), size.width);
  }
}

template <class T>
void spread(T* out, const T* values, Rows size) {
  for (int64_t k = 0; k < size.count; ++k) fill_row(out + k * size.width, values[k], size.width);
}

template <uint64_t Piece>
[[gnu::always_inline]] inline void copy_in_pieces(char* to, const char* from, int64_t bytes) {
  const int64_t last = bytes - int64_t{Piece};
  for (int64_t i = 0; i < bytes; i += int64_t{Piece})
    __builtin_memcpy(to + smaller(i, last), from + smaller(i, last), Piece);
}

/// A call costs more than copying a short row does.
[[gnu::always_inline]] inline void copy_row(char* to, const char* from, int64_t bytes) {
  if (bytes < 4 || bytes > int64_t{8} * kVectorBytes) __builtin_memcpy(to, from, static_cast<uint64_t>(bytes));
  else if (bytes < kVectorBytes) copy_in_pieces<4>(to, from, bytes);
  else copy_in_pieces<kVectorBytes>(to, from, bytes);
}

/// Calls `visit(position, id)` for each id.
template <class Visit>
void for_table_rows(const void* table, int64_t bytes, const int64_t* ids, int64_t count, int64_t known,
                    const Visit& visit) {
  for (int64_t i = 0; i < count; ++i) {
    if (i + FarRows::kAhead < known)
      fetch_row<FarRows>(static_cast<const char*>(table) + larger(ids[i + FarRows::kAhead], 0) * bytes, bytes);
    visit(i, ids[i]);
  }
}

void gather(void* out, int64_t out_stride, const void* table, int64_t bytes, const int64_t* ids, int64_t count,
            int64_t known) {
  for_table_rows(table, bytes, ids, count, known, [=](int64_t i, int64_t id) {
    char* to = static_cast<char*>(out) + i * out_stride;
    if (id >= 0) copy_row(to, static_cast<const char*>(table) + id * bytes, bytes);
    else __builtin_memset(to, 0, static_cast<uint64_t>(bytes));
  });
}

void assign(void* table, const void* rows, int64_t bytes, const int64_t* ids, int64_t count, int64_t known) {
  for_table_rows(table, bytes, ids, count, known, [=](int64_t i, int64_t id) {
    if (id >= 0) copy_row(static_cast<char*>(table) + id * bytes, static_cast<const char*>(rows) + i * bytes, bytes);
  });
}

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const RowRoutines<float>& float_row_routines() {
  static constexpr RowRoutines<float> kRoutines{product<float>,
                                                sum_lists<float, float>,
                                                sum_lists<float, BFloat16>,
                                                sum_lists<float, Float16>,
                                                add_terms<float>,
                                                dot<float>,
                                                spread_squares<float>,
                                                spread<float>,
                                                gather,
                                                assign};
  return kRoutines;
}

#ifdef HETU_SIMD_DOUBLES
const RowRoutines<double>& double_row_routines() {
  static constexpr RowRoutines<double> kRoutines{
      product<double>, sum_lists<double, double>, nullptr,        nullptr, add_terms<double>,
      dot<double>,     spread_squares<double>,    spread<double>, gather,  assign};
  return kRoutines;
}
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
