#include "cpu/blas.h"

#include <cblas.h>
#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/library_call.h"
#include "hetu/core/error.h"

// The build from SciPy's wheel prefixes its symbols, and so cannot clash with NumPy's or any other BLAS.
#ifdef HETU_BLAS_IS_PREFIXED
#define HETU_BLAS(name) scipy_##name
#else
#define HETU_BLAS(name) name
#endif

namespace hetu::cpu_kernels {
namespace {

[[maybe_unused]] const bool kSingleThreaded = (HETU_BLAS(openblas_set_num_threads)(1), true);

/// OpenBLAS has buffers for only so many callers at once, and ends the process if there are many more.
class Turn {
 public:
  Turn() {
    [[maybe_unused]] static const int kOnce = (open_all(), pthread_atfork(nullptr, nullptr, open_all));
    while (sem_wait(&free_) != 0) {
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { sem_post(&free_); }

 private:
  static void open_all() { sem_init(&free_, 0, count()); }

  /// A build without threads names no limit, and is not safe to call from two.
  static unsigned count() {
    constexpr std::string_view kLabel = "MAX_THREADS=";
    const std::string_view build = HETU_BLAS(openblas_get_config)();
    const size_t at = build.find(kLabel);
    return at == std::string_view::npos ? 1
                                        : static_cast<unsigned>(std::strtoul(&build[at + kLabel.size()], nullptr, 10));
  }

  static inline sem_t free_;
};

template <class T>
struct Blas;

template <>
struct Blas<float> {
  static constexpr auto kGemm = HETU_BLAS(cblas_sgemm);
  static constexpr auto kGemv = HETU_BLAS(cblas_sgemv);
};

template <>
struct Blas<double> {
  static constexpr auto kGemm = HETU_BLAS(cblas_dgemm);
  static constexpr auto kGemv = HETU_BLAS(cblas_dgemv);
};

blasint narrow(int64_t size) { return static_cast<blasint>(size); }
CBLAS_TRANSPOSE transposed_if(bool transposed) { return transposed ? CblasTrans : CblasNoTrans; }

/// y = matrix x, for a matrix of `rows` by `inner`.
template <class T>
void gemv(int64_t rows, int64_t inner, MatrixOperand<T> matrix, const T* x, int64_t x_stride, T* y, int64_t y_stride,
          bool accumulate) {
  // Some versions scale y by a beta of zero instead of clearing it, which keeps a NaN that happens to lie there.
  for (int64_t i = 0; !accumulate && i < rows; ++i) y[i * y_stride] = 0;
  const bool transposed = matrix.form.transposed;
  Blas<T>::kGemv(CblasRowMajor, transposed_if(transposed), narrow(transposed ? inner : rows),
                 narrow(transposed ? rows : inner), 1, matrix.data, narrow(matrix.form.leading), x, narrow(x_stride), 1,
                 y, narrow(y_stride));
}

}  // namespace

template <class T>
void gemm(ProductSize size, MatrixOperand<T> a, MatrixOperand<T> b, T* c, int64_t c_leading, bool accumulate) {
  if (size.rows == 0 || size.columns == 0) return;
  const LibraryCall call;
  const Turn turn;
  if (size.inner == 0) {
    for (int64_t row = 0; !accumulate && row < size.rows; ++row) std::fill_n(c + row * c_leading, size.columns, T{0});
  } else if (size.columns == 1) {
    gemv(size.rows, size.inner, a, b.data, b.form.transposed ? 1 : b.form.leading, c, c_leading, accumulate);
  } else if (size.rows == 1) {
    const MatrixOperand<T> swapped{b.data, {!b.form.transposed, b.form.leading}};
    gemv(size.columns, size.inner, swapped, a.data, a.form.transposed ? a.form.leading : 1, c, 1, accumulate);
  } else {
    Blas<T>::kGemm(CblasRowMajor, transposed_if(a.form.transposed), transposed_if(b.form.transposed), narrow(size.rows),
                   narrow(size.columns), narrow(size.inner), 1, a.data, narrow(a.form.leading), b.data,
                   narrow(b.form.leading), accumulate ? 1 : 0, c, narrow(c_leading));
  }
}

template void gemm(ProductSize, MatrixOperand<float>, MatrixOperand<float>, float*, int64_t, bool);
template void gemm(ProductSize, MatrixOperand<double>, MatrixOperand<double>, double*, int64_t, bool);

void require_blas_sizes(std::initializer_list<int64_t> sizes) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  require(std::max(sizes) <= kLimit, ErrorKind::Shape,
          "a matrix has a side or stride of {}, but at most {} is possible", std::max(sizes), kLimit);
}

std::string describe_blas() { return HETU_BLAS(openblas_get_config)(); }

}  // namespace hetu::cpu_kernels
