// The stand-ins for cuSPARSE's product of a CSR matrix and a dense one. The descriptors are the real library's.
#include <cusparse.h>

#include "data_types.h"
#include "handles.h"
#include "streams.h"

using namespace emulator;

namespace {

constexpr size_t kWorkspaceBytes = 512;

Array dense(cusparseConstDnMatDescr_t description, cusparseOperation_t operation) {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  const void* data = nullptr;
  cudaDataType_t type{};
  cusparseOrder_t order = CUSPARSE_ORDER_ROW;
  expect(cusparseConstDnMatGet(description, &rows, &columns, &leading, &data, &type, &order) == CUSPARSE_STATUS_SUCCESS,
         "a dense matrix is not valid");
  const Array stored{
      dtype_from(type), {rows, columns}, order == CUSPARSE_ORDER_ROW ? Extents{leading, 1} : Extents{1, leading}, data};
  return operation == CUSPARSE_OPERATION_NON_TRANSPOSE ? stored : stored.permuted({1, 0});
}

/// C = alpha op(A) op(B) + beta C
struct Product {
  Product(cusparseOperation_t a_operation, cusparseConstSpMatDescr_t a, Array dense_factor, Array result)
      : transposed(a_operation != CUSPARSE_OPERATION_NON_TRANSPOSE), b(std::move(dense_factor)), c(std::move(result)) {
    int64_t entries = 0;
    cusparseIndexType_t start_type = CUSPARSE_INDEX_32I;
    cusparseIndexType_t index_type = CUSPARSE_INDEX_32I;
    cusparseIndexBase_t base{};
    cudaDataType_t type{};
    expect(cusparseConstCsrGet(a, &rows, &columns, &entries, &starts.data, &indices.data, &values.data, &start_type,
                               &index_type, &base, &type) == CUSPARSE_STATUS_SUCCESS &&
               base == CUSPARSE_INDEX_BASE_ZERO,
           "only CSR matrices that count from 0 are emulated");
    const auto integers = [](cusparseIndexType_t width) {
      return width == CUSPARSE_INDEX_64I ? DType::Int64 : DType::Int32;
    };
    starts = {integers(start_type), {rows + 1}, {1}, starts.data};
    indices = {integers(index_type), {entries}, {1}, indices.data};
    values = {dtype_from(type), {entries}, {1}, values.data};
  }

  cusparseStatus_t validate(cudaDataType_t compute) const {
    if (b.extents[0] != (transposed ? rows : columns) ||
        c.extents != Extents{transposed ? columns : rows, b.extents[1]})
      return CUSPARSE_STATUS_INVALID_VALUE;
    const DType dtype = dtype_from(compute);
    const bool uniform = values.dtype == dtype && b.dtype == dtype && c.dtype == dtype && starts.dtype == indices.dtype;
    return uniform && !is_half(dtype) ? CUSPARSE_STATUS_SUCCESS : CUSPARSE_STATUS_NOT_SUPPORTED;
  }

  // Nothing promises that C is ignored when beta is 0, so a NaN there survives.
  void run(double alpha, double beta) const {
    const Values first = starts.load();
    const Values index = indices.load();
    const Values weights = values.load();
    const Values factor = b.load();
    const auto width = static_cast<size_t>(c.extents[1]);
    Values result = c.load();
    for (double& value : result) value *= beta;
    expect(first.front() == 0 && first.back() == static_cast<double>(index.size()),
           "the row offsets do not span the entries");
    for (size_t row = 0; row + 1 < first.size(); ++row) {
      expect(first[row] <= first[row + 1], "the row offsets fall");
      for (auto entry = static_cast<size_t>(first[row]); entry < static_cast<size_t>(first[row + 1]); ++entry) {
        expect(index[entry] >= 0 && index[entry] < static_cast<double>(columns), "a column index is out of range");
        const auto column = static_cast<size_t>(index[entry]);
        for (size_t i = 0; i < width; ++i)
          result[(transposed ? column : row) * width + i] +=
              alpha * weights[entry] * factor[(transposed ? row : column) * width + i];
      }
    }
    c.store(result);
  }

  bool transposed;
  int64_t rows = 0;
  int64_t columns = 0;
  Array starts;
  Array indices;
  Array values;
  Array b;
  Array c;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cusparseStatus_t cusparseCreate(cusparseHandle_t* handle) {
  const Call call;
  if (unsafe_during_capture() != cudaSuccess) return CUSPARSE_STATUS_NOT_INITIALIZED;
  *handle = Handles<cusparseHandle_t, LibraryContext>::create({});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseDestroy(cusparseHandle_t handle) {
  const Call call;
  context_of(handle);
  Handles<cusparseHandle_t, LibraryContext>::destroy(handle);
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream) {
  const Call call;
  context_of(handle).stream = stream;
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM_bufferSize(cusparseHandle_t handle, cusparseOperation_t a_operation,
                                         cusparseOperation_t b_operation, const void* /*alpha*/,
                                         cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b, const void* /*beta*/,
                                         cusparseDnMatDescr_t c, cudaDataType compute, cusparseSpMMAlg_t /*algorithm*/,
                                         size_t* bytes) {
  const Call call;
  context_of(handle);
  *bytes = kWorkspaceBytes;
  return Product(a_operation, a, dense(b, b_operation), dense(c, CUSPARSE_OPERATION_NON_TRANSPOSE)).validate(compute);
}

cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, cusparseOperation_t a_operation, cusparseOperation_t b_operation,
                              const void* alpha_pointer, cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b,
                              const void* beta_pointer, cusparseDnMatDescr_t c, cudaDataType compute,
                              cusparseSpMMAlg_t /*algorithm*/, void* workspace) {
  const Call call;
  const Product p(a_operation, a, dense(b, b_operation), dense(c, CUSPARSE_OPERATION_NON_TRANSPOSE));
  if (const cusparseStatus_t status = p.validate(compute)) return status;
  const size_t size = size_of(p.c.dtype);
  const Access scratch = operand("the workspace", workspace, kWorkspaceBytes, 16, true);
  const std::vector accesses{p.starts.read("the row offsets", size_of(p.starts.dtype)),
                             p.indices.read("the column indices", size_of(p.indices.dtype)),
                             p.values.read("the values", size),
                             p.b.read("B", size),
                             p.c.written("C", size),
                             scratch};
  expect_apart(accesses);
  const auto run = [=, alpha = host_scalar(alpha_pointer, p.c.dtype), beta = host_scalar(beta_pointer, p.c.dtype)] {
    scribble(scratch);
    p.run(alpha, beta);
  };
  return enqueue(context_of(handle).stream, accesses, run) == cudaSuccess ? CUSPARSE_STATUS_SUCCESS
                                                                          : CUSPARSE_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
