// Sparse products through cuSPARSE. The count of entries changes from run to run, so each launch describes them anew.
#include <cusparse.h>

#include <algorithm>

#include "driver/cuda_stream.h"
#include "hetu/core/sparse.h"
#include "kernels/kernels.h"
#include "kernels/platform.h"
#include "libraries/libraries.h"

namespace hetu::cuda {
namespace {

using Dense = Owned<cusparseDnMatDescr_t, cusparseDestroyDnMat>;

// In CUDA 13.0, more columns of the result overflow a kernel's grid, and the product is left zero with no error.
constexpr int64_t kMostColumns = 65535 * int64_t{16};

void check(cusparseStatus_t status, std::string_view action) {
  require(status == CUSPARSE_STATUS_SUCCESS,
          status == CUSPARSE_STATUS_ALLOC_FAILED ? ErrorKind::Memory : ErrorKind::Device, "cuSPARSE could not {}: {}",
          action, cusparseGetErrorString(status));
}

/// A stream's handle, and memory whose size no plan can know.
class Sparse {
 public:
  explicit Sparse(CudaStream& stream) : stream_(stream) {
    check(cusparseCreate(handle.out()), "start");
    check(cusparseSetStream(handle, stream.native()), "take a stream");
  }

  /// Valid for what is queued before the next call for the same `memory`.
  void* reserve(Tensor& memory, size_t bytes) {
    if (!memory.defined() || memory.bytes() < bytes) {
      stream_.synchronize();
      memory = Tensor::empty({static_cast<int64_t>(bytes)}, DType::UInt8, gpu(current_device()));
    }
    return memory.data();
  }

  Owned<cusparseHandle_t, cusparseDestroy> handle;
  Tensor workspace;
  Tensor converted_values;

 private:
  CudaStream& stream_;
};

void* values_as(DType dtype, const Tensor& values, Sparse& sparse, Stream& stream) {
  if (values.dtype() == dtype) return values.data();
  const View converted{{dtype, values.shape()}, {1}};
  void* memory = sparse.reserve(sparse.converted_values, converted.type.bytes());
  gpu_kernels::StridedCopy(converted, {values.type(), {1}}).run(stream, memory, values.data());
  return memory;
}

}  // namespace

Prepared prepare_csr_matmul(const KernelSpec& spec) {
  const TensorType output = spec.outputs[0].type;
  const int64_t inner = spec.inputs[1].shape()[0];
  const cusparseOperation_t operation =
      spec.attributes.flag("transposed") ? CUSPARSE_OPERATION_TRANSPOSE : CUSPARSE_OPERATION_NON_TRANSPOSE;
  const auto body = [=](const Launch& launch) {
    const CsrMatrix& matrix = *launch.get<CsrMatrix>(0);
    // cuSPARSE does not promise to ignore the output's old content, which may be NaN, when beta is zero.
    gpu_kernels::clear(*launch.stream, launch.arguments[2], output.bytes());
    if (matrix.values.elements() == 0) return;
    require(matrix.values.elements() <= matrix.rows * matrix.columns, ErrorKind::Value,
            "cuSPARSE takes no more entries than {} has places: sum its repeated entries first", matrix.type());

    auto& sparse = CudaStream::of(*launch.stream).companion<Sparse>();
    const cudaDataType_t type = output.dtype == DType::Float64 ? CUDA_R_64F : CUDA_R_32F;
    const int64_t width = output.shape[1];
    Owned<cusparseSpMatDescr_t, cusparseDestroySpMat> a;
    check(
        cusparseCreateCsr(a.out(), matrix.rows, matrix.columns, matrix.values.elements(), matrix.row_starts.data(),
                          matrix.column_indices.data(), values_as(output.dtype, matrix.values, sparse, *launch.stream),
                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, type),
        "describe the sparse matrix");
    for (int64_t first = 0; first < width; first += kMostColumns) {
      const auto describe = [&](Dense& dense, size_t argument, int64_t rows) {
        void* data = launch.get<char>(argument) + static_cast<size_t>(first) * size_of(output.dtype);
        check(cusparseCreateDnMat(dense.out(), rows, std::min(kMostColumns, width - first), width, data, type,
                                  CUSPARSE_ORDER_ROW),
              "describe a dense matrix");
      };
      Dense b;
      Dense c;
      describe(b, 1, inner);
      describe(c, 2, output.shape[0]);
      const auto call = [&](auto function, auto last) {
        return function(sparse.handle, operation, CUSPARSE_OPERATION_NON_TRANSPOSE, scalar(true, output.dtype), a, b,
                        scalar(false, output.dtype), c, type, CUSPARSE_SPMM_ALG_DEFAULT, last);
      };
      size_t bytes = 0;
      check(call(cusparseSpMM_bufferSize, &bytes), "size its workspace");
      check(call(cusparseSpMM, sparse.reserve(sparse.workspace, bytes)), "multiply");
    }
  };
  return named("cuSPARSE", make_kernel(body));
}

}  // namespace hetu::cuda
