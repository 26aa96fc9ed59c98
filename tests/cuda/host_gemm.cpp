#include "host_gemm.h"

#include <cblas.h>

#include <optional>

#include "kernels/gemm_arguments.h"
#include "kernels/half_width.h"

#ifdef HETU_BLAS_IS_PREFIXED
#define cblas_sgemm scipy_cblas_sgemm
#define cblas_dgemm scipy_cblas_dgemm
#endif

namespace emulator {
namespace {

using namespace hetu;
using gpu_kernels::GemmArguments;

template <class T>
T* matrix_in(const Launch& launch, const GemmArguments::Matrix& matrix, int64_t number) {
  T* first = launch.get<T>(matrix.argument) + number * matrix.batch_stride;
  const auto bits = reinterpret_cast<uintptr_t>(first) | static_cast<uintptr_t>(matrix.leading) * sizeof(T);
  require(bits % matrix.alignment == 0 && matrix.leading >= matrix.rows, ErrorKind::Device,
          "a matrix is not aligned or spaced as cuBLASLt was told");
  return first;
}

template <class T, class Gemm>
void multiply(const Launch& launch, const GemmArguments& g, Gemm gemm) {
  using enum GemmArguments::Addend;
  const auto flag = [](const GemmArguments::Matrix& matrix) { return matrix.transposed ? CblasTrans : CblasNoTrans; };
  const auto size = [](int64_t value) { return static_cast<blasint>(value); };
  for (int64_t number = 0; number < g.rounds * g.batch; ++number) {
    T* d = matrix_in<T>(launch, g.d, number);
    for (int64_t column = 0; column < g.d.columns && g.addend != Copied; ++column) {
      for (int64_t row = 0; row < g.d.rows; ++row) {
        const int64_t place = column * g.d.leading + row;
        d[place] = g.addend == None ? 0 : launch.get<T>(2)[g.addend == Bias ? row : number * g.d.batch_stride + place];
      }
    }
    if (g.inner == 0) continue;
    // cuBLASLt takes these sizes from the stored shapes.
    const int64_t inner = g.a.transposed ? g.a.rows : g.a.columns;
    require(g.d.rows == (g.a.transposed ? g.a.columns : g.a.rows) &&
                inner == (g.b.transposed ? g.b.columns : g.b.rows) &&
                g.d.columns == (g.b.transposed ? g.b.rows : g.b.columns) && !g.d.transposed,
            ErrorKind::Device, "the shapes that cuBLASLt was told do not fit");
    gemm(CblasColMajor, flag(g.a), flag(g.b), size(g.d.rows), size(g.d.columns), size(inner), 1,
         matrix_in<T>(launch, g.a, number), size(g.a.leading), matrix_in<T>(launch, g.b, number), size(g.b.leading), 1,
         d, size(g.d.leading));
  }
}

}  // namespace

Prepared prepare_host_gemm(const KernelSpec& spec) {
  if (is_half(spec.outputs[0].dtype())) return gpu_kernels::in_float32(prepare_host_gemm)(spec);
  const GemmArguments gemm(spec);
  std::optional<gpu_kernels::StridedCopy> copy;
  if (gemm.addend == GemmArguments::Addend::Copied) copy.emplace(spec.outputs[0], spec.inputs[2]);
  return make_kernel([=, type = spec.outputs[0].type](const Launch& launch) {
    void* d = launch.arguments[gemm.d.argument];
    if (copy) copy->run(*launch.stream, d, launch.arguments[2]);
    type.dtype == DType::Float64 ? multiply<double>(launch, gemm, cblas_dgemm)
                                 : multiply<float>(launch, gemm, cblas_sgemm);
    if (gemm.relu) gpu_kernels::rectify(*launch.stream, type.dtype, d, type.shape.elements());
  });
}

}  // namespace emulator
