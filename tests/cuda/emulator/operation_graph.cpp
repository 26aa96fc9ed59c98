// Computes the operations that cuDNN's front end builds attention from.
#include "operation_graph.h"

#include <algorithm>
#include <cmath>

#include "core/philox.h"

// NOLINTBEGIN(misc-no-recursion): as deep as the graph
namespace emulator {
namespace {

using Name = Descriptor::Name;

constexpr std::array kOutputs{CUDNN_ATTR_OPERATION_POINTWISE_YDESC,          CUDNN_ATTR_OPERATION_MATMUL_CDESC,
                              CUDNN_ATTR_OPERATION_REDUCTION_YDESC,          CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
                              CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, CUDNN_ATTR_OPERATION_SOFTMAX_YDESC,
                              CUDNN_ATTR_OPERATION_SOFTMAX_STATS_DESC,       CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
                              CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC,       CUDNN_ATTR_OPERATION_RNG_YDESC};

/// Dense, and of rank 4.
struct Tensor {
  Extents extents;
  Values values;
};

int64_t id_of(const Descriptor& tensor) { return tensor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
bool flag(const Descriptor& descriptor, Name name) { return descriptor.get<char>(name) != 0; }

Array layout_of(const Descriptor& tensor, const void* data = nullptr) {
  Array array{dtype_from(tensor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
              tensor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES),
              data};
  expect(array.extents.size() == 4 || count_of(array.extents) == 1, "only tensors of rank 4 are emulated");
  array.extents.resize(4, 1);
  array.strides.resize(4, 1);
  return array;
}

/// Visits each place of `large` with that of `small` which stands for it: an axis of `small` has extent 1, or one
/// index for each group of consecutive ones, as shared heads do.
template <class Visit>
void match(const Extents& large, const Extents& small, const Visit& visit) {
  for (size_t axis = 0; axis < large.size(); ++axis) expect(large[axis] % small[axis] == 0, "two shapes do not match");
  const Extents strides = row_major(small);
  walk(large, [&](size_t axis, int64_t i) { return i * small[axis] / large[axis] * strides[axis]; }, visit);
}

Values expanded(const Tensor& tensor, const Extents& extents) {
  Values values(static_cast<size_t>(count_of(extents)));
  match(extents, tensor.extents, [&](size_t place, int64_t source) { values[place] = tensor.values[source]; });
  return values;
}

double apply(cudnnPointwiseMode_t mode, double x, double b, double t) {
  switch (mode) {
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GT: return x > b ? 1 : 0;
    case CUDNN_POINTWISE_CMP_LT: return x < b ? 1 : 0;
    case CUDNN_POINTWISE_LOGICAL_AND: return x != 0 && b != 0 ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
    default: violation(hetu::message("the pointwise mode {} is not emulated", static_cast<int>(mode)));
  }
}

/// Sets all to `value` that lies, along `axis`, past its sample's length.
void fill_past(Tensor& tensor, size_t axis, const Values& lengths, double value) {
  const Extents strides = row_major(tensor.extents);
  expect(std::ssize(lengths) == tensor.extents[0], "each sample needs a length");
  for (const double length : lengths)
    expect(length >= 0 && length <= static_cast<double>(tensor.extents[axis]), "a length is out of range");
  for (int64_t i = 0; i < std::ssize(tensor.values); ++i) {
    const int64_t index = i / strides[axis] % tensor.extents[axis];
    if (static_cast<double>(index) >= lengths[i / strides[0]]) tensor.values[i] = value;
  }
}

Tensor matmul(const Tensor& a, const Tensor& b, bool transposes_b = false) {
  const int64_t rows = a.extents[2];
  const int64_t inner = a.extents[3];
  const int64_t columns = b.extents[transposes_b ? 2 : 3];
  const int64_t batch = std::max(a.extents[0], b.extents[0]);
  const int64_t heads = std::max(a.extents[1], b.extents[1]);
  expect(b.extents[transposes_b ? 3 : 2] == inner, "the inner sizes of a matmul differ");
  const Values left = expanded(a, {batch, heads, rows, inner});
  const Values right = expanded(b, {batch, heads, b.extents[2], b.extents[3]});
  Tensor c{{batch, heads, rows, columns}, Values(static_cast<size_t>(batch * heads * rows * columns))};
  for (int64_t i = 0; i < batch * heads; ++i) {
    multiply(DType::Float32, rows, columns, inner, {&left[i * rows * inner]},
             {&right[i * inner * columns], transposes_b}, &c.values[i * rows * columns]);
  }
  return c;
}

/// Turns scores into probabilities, and returns the log-sum-exp of each row.
Values softmax(Tensor& scores) {
  Values log_sums;
  const auto width = static_cast<size_t>(scores.extents[3]);
  for (size_t first = 0; first < scores.values.size(); first += width) {
    const std::span row = std::span(scores.values).subspan(first, width);
    const double largest = std::ranges::max(row);
    double total = 0;
    for (const double score : row) total += std::exp(score - largest);
    log_sums.push_back(largest + std::log(total));
    for (double& score : row) score = std::exp(score - log_sums.back());
  }
  return log_sums;
}

/// Marks the first byte of each element, none of which may be marked already.
void mark_elements(const Array& array, int64_t first, std::vector<bool>& bytes) {
  const auto size = static_cast<int64_t>(size_of(array.dtype));
  walk(array.extents, [&](size_t axis, int64_t i) { return i * array.strides[axis] * size; },
       [&](size_t, int64_t offset) {
    expect(!bytes[first + offset], "an output overlaps another operand");
    bytes[first + offset] = true;
  });
}

/// An attribute that changes the result must never be overlooked.
void expect_only(const Descriptor& operation, std::initializer_list<Name> known) {
  for (const auto& [name, children] : operation.children) {
    expect(std::ranges::count(known, name) > 0, "the attribute {} of an operation is not emulated",
           static_cast<int>(name));
  }
}

}  // namespace

class GraphRun::Interpreter {
 public:
  explicit Interpreter(const GraphRun& run) : run_(run) {}

  const Tensor& value(const Descriptor& tensor) {
    const int64_t id = id_of(tensor);
    if (known_.contains(id)) return known_.at(id);
    if (run_.producers_.contains(id)) perform(*run_.producers_.at(id));
    else define(&tensor, run_.by_value_.contains(id) ? run_.by_value_.at(id) : run_.in_memory_.at(id).load());
    return known_.at(id);
  }

 private:
  const Tensor& input(const Descriptor& operation, Name name) { return value(*operation.child(name)); }

  void define(const Descriptor* tensor, Values values) {
    if (tensor == nullptr) return;
    const Array layout = layout_of(*tensor);
    expect(std::ssize(values) == count_of(layout.extents), "a result does not have the size of its tensor");
    round_to(layout.dtype, values);
    known_[id_of(*tensor)] = {layout.extents, std::move(values)};
  }

  void perform(const Descriptor& operation) {
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(operation);
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return product(operation);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduction(operation);
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape(operation);
      case CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR: return band_mask(operation);
      case CUDNN_BACKEND_OPERATION_SOFTMAX_DESCRIPTOR: return normalise(operation);
      case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR: return draw(operation);
      case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR: return attention(operation);
      default: violation(hetu::message("the operation {} is not emulated", static_cast<int>(operation.type)));
    }
  }

  void pointwise(const Descriptor& operation) {
    const Descriptor& function = *operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const Descriptor* y = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const auto mode = function.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const Extents extents = layout_of(*y).extents;
    Values result(static_cast<size_t>(count_of(extents)));
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      const auto counted = function.get<size_t>(CUDNN_ATTR_POINTWISE_AXIS);
      walk(extents, [&](size_t axis, int64_t i) { return axis == counted ? i : 0; },
           [&](size_t place, int64_t index) { result[place] = static_cast<double>(index); });
      return define(y, result);
    }
    const auto argument = [&](Name name) {
      return operation.child(name) != nullptr ? expanded(input(operation, name), extents) : result;
    };
    const Values x = argument(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Values b = argument(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const Values t = argument(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    for (size_t i = 0; i < result.size(); ++i) result[i] = apply(mode, x[i], b[i], t[i]);
    define(y, result);
  }

  void fill_past(Tensor& tensor, size_t axis, const Descriptor& operation, Name lengths, double value) {
    if (operation.child(lengths) != nullptr) emulator::fill_past(tensor, axis, input(operation, lengths).values, value);
  }

  // Nothing is promised of the results past a length.
  void product(const Descriptor& operation) {
    expect_only(
        operation,
        {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC, CUDNN_ATTR_OPERATION_MATMUL_CDESC,
         CUDNN_ATTR_OPERATION_MATMUL_DESC, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC,
         CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC});
    Tensor a = input(operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    Tensor b = input(operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    fill_past(a, 3, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, 0);
    fill_past(b, 2, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, 0);
    Tensor c = matmul(a, b);
    fill_past(c, 2, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, NAN);
    fill_past(c, 3, operation, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, NAN);
    define(operation.child(CUDNN_ATTR_OPERATION_MATMUL_CDESC), c.values);
  }

  // cuDNN promises only that the seed and the offset decide the draws.
  void draw(const Descriptor& operation) {
    const Descriptor& generator = *operation.child(CUDNN_ATTR_OPERATION_RNG_DESC);
    expect(generator.get<cudnnRngDistribution_t>(CUDNN_ATTR_RNG_DISTRIBUTION) == CUDNN_RNG_DISTRIBUTION_BERNOULLI,
           "only Bernoulli's distribution is emulated");
    const auto word = [&](Name name) {
      const Array& array = run_.in_memory_.at(id_of(*operation.child(name)));
      expect(array.dtype == DType::Int64, "a seed and its offset must be int64");
      return *static_cast<const uint64_t*>(array.data);
    };
    const hetu::RandomSequence sequence(word(CUDNN_ATTR_OPERATION_RNG_SEED), hetu::RandomUse::Shuffle, 0,
                                        word(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC));
    const auto probability = generator.get<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    const Descriptor* y = operation.child(CUDNN_ATTR_OPERATION_RNG_YDESC);
    Values draws(static_cast<size_t>(count_of(layout_of(*y).extents)));
    for (size_t i = 0; i < draws.size(); ++i)
      draws[i] = hetu::unit_interval(sequence.block(i)[0]) < probability ? 1 : 0;
    define(y, draws);
  }

  void reduction(const Descriptor& operation) {
    const auto kind =
        operation.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)->get<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    const bool adds = kind == CUDNN_REDUCE_TENSOR_ADD;
    expect(adds || kind == CUDNN_REDUCE_TENSOR_MAX, "only sums and maxima are emulated");
    const Tensor& x = input(operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const Descriptor* y = operation.child(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    const Extents extents = layout_of(*y).extents;
    Values result(static_cast<size_t>(count_of(extents)), adds ? 0 : -HUGE_VAL);
    match(x.extents, extents, [&](size_t place, int64_t target) {
      result[target] = adds ? result[target] + x.values[place] : std::max(result[target], x.values[place]);
    });
    define(y, result);
  }

  // The result reads the same memory with other strides.
  void reshape(const Descriptor& operation) {
    expect(operation.get(CUDNN_ATTR_OPERATION_RESHAPE_MODE, CUDNN_RESHAPE_VIEW_ONLY) == CUDNN_RESHAPE_VIEW_ONLY,
           "only views are emulated");
    Array x = layout_of(*operation.child(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    Array y = layout_of(*operation.child(CUDNN_ATTR_OPERATION_RESHAPE_YDESC));
    // A virtual tensor is in no memory, so the padding that it inherits from a bias's rows means nothing.
    if (x.strides[3] == 1) {
      for (size_t axis = 3; axis > 0; --axis) x.strides[axis - 1] = x.strides[axis] * x.extents[axis];
    }
    x.dtype = y.dtype = DType::Float64;
    Values memory(std::max(x.bytes(), y.bytes()) / sizeof(double));
    x.data = y.data = memory.data();
    x.store(input(operation, CUDNN_ATTR_OPERATION_RESHAPE_XDESC).values);
    define(operation.child(CUDNN_ATTR_OPERATION_RESHAPE_YDESC), y.load());
  }

  void band_mask(const Descriptor& operation) {
    expect_only(operation,
                {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC,
                 CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_SEQ_LEN_KVDESC,
                 CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_SEQ_LEN_QDESC,
                 CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_SHIFT_RIGHT_BOUND_DESC});
    Tensor x = input(operation, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC);
    const auto argument = [&](Name name) {
      return operation.child(name) != nullptr ? expanded(input(operation, name), x.extents) : Values(x.values.size());
    };
    const Values keys = argument(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_SEQ_LEN_KVDESC);
    const Values queries = argument(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_SEQ_LEN_QDESC);
    const Values shift = argument(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_SHIFT_RIGHT_BOUND_DESC);
    const Values hidden = argument(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC);
    const auto comparison =
        operation.get<cudnnPointwiseMode_t>(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE);
    for (int64_t i = 0; i < std::ssize(x.values); ++i) {
      const int64_t row = i / x.extents[3] % x.extents[2];
      const double last = static_cast<double>(row) + keys[i] - queries[i] + shift[i];
      if (apply(comparison, last, static_cast<double>(i % x.extents[3]), 0) == 0) x.values[i] = hidden[i];
    }
    define(operation.child(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC), x.values);
  }

  void normalise(const Descriptor& operation) {
    expect_only(operation, {CUDNN_ATTR_OPERATION_SOFTMAX_XDESC, CUDNN_ATTR_OPERATION_SOFTMAX_YDESC,
                            CUDNN_ATTR_OPERATION_SOFTMAX_STATS_DESC});
    Tensor scores = input(operation, CUDNN_ATTR_OPERATION_SOFTMAX_XDESC);
    define(operation.child(CUDNN_ATTR_OPERATION_SOFTMAX_STATS_DESC), softmax(scores));
    define(operation.child(CUDNN_ATTR_OPERATION_SOFTMAX_YDESC), scores.values);
  }

  void attention(const Descriptor& operation) {
    expect_only(operation, {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
                            CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
                            CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
                            CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH, CUDNN_ATTR_OPERATION_SDPA_FWD_SOFTMAX_DESC,
                            CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC});
    Tensor scores = matmul(input(operation, CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
                           input(operation, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC), true);
    if (const Descriptor* scale = operation.child(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC)) {
      const double factor = value(*scale).values[0];
      for (double& score : scores.values) score *= factor;
    }
    if (operation.child(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH) != nullptr) {
      const auto modified = operation.get<int64_t>(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID);
      known_[operation.get<int64_t>(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID)] = scores;
      perform(*run_.producers_.at(modified));
      scores = known_.at(modified);
    }
    fill_past(scores, 3, operation, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC, -HUGE_VAL);
    fill_past(scores, 2, operation, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC, NAN);
    const Descriptor* normalisation = operation.child(CUDNN_ATTR_OPERATION_SDPA_FWD_SOFTMAX_DESC);
    define(normalisation != nullptr ? normalisation->child(CUDNN_ATTR_OPERATION_SOFTMAX_STATS_DESC)
                                    : operation.child(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC),
           softmax(scores));
    // Tensor cores take the probabilities in the values' precision.
    const Descriptor& values = *operation.child(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC);
    round_to(layout_of(values).dtype, scores.values);
    define(operation.child(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC), matmul(scores, value(values)).values);
  }

  const GraphRun& run_;
  std::map<int64_t, Tensor> known_;
};

GraphRun::GraphRun(Descriptor::Shared graph, const Descriptor& variant_pack) : graph_(std::move(graph)) {
  const std::vector<int64_t> ids = variant_pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::vector<void*> data = variant_pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for (size_t i = 0; i < ids.size(); ++i) pointers_[ids[i]] = data.at(i);
  for (const Descriptor::Shared& operation : graph_->children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    visit(*operation, *operation);
  std::vector<std::pair<Access, const Array*>> outputs;
  for (const auto& [id, array] : in_memory_) {
    const Access access =
        operand(hetu::message("the tensor {}", id), array.data, array.bytes(),
                tensors_.at(id)->get<size_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT), producers_.contains(id));
    if (access.writes) outputs.emplace_back(access, &array);
    else accesses_.push_back(access);
  }
  // Outputs may be interleaved, as the gradients of one projection are. They then count as one.
  std::ranges::sort(outputs, {}, [](const auto& output) { return output.first.begin(); });
  std::vector<bool> written;  // from the start of the last access on
  for (const auto& [access, array] : outputs) {
    if (written.empty() || !accesses_.back().overlaps(access)) {
      accesses_.push_back(access);
      written.clear();
    }
    Access& joined = accesses_.back();
    joined.bytes = std::max(joined.bytes, static_cast<size_t>(access.end() - joined.begin()));
    written.resize(joined.bytes);
    mark_elements(*array, access.begin() - joined.begin(), written);
  }
}

/// `operation` is the one that makes the outputs of `descriptor`, which may be a part of it.
void GraphRun::visit(const Descriptor& descriptor, const Descriptor& operation) {
  for (const auto& [name, children] : descriptor.children) {
    for (const Descriptor::Shared& child : children) {
      if (child->type != CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        visit(*child, name == CUDNN_ATTR_OPERATIONGRAPH_OPS ? *child : operation);
      else note(*child);
      if (std::ranges::count(kOutputs, name) > 0) producers_[id_of(*child)] = &operation;
    }
  }
}

void GraphRun::note(const Descriptor& tensor) {
  const int64_t id = id_of(tensor);
  if (!tensors_.emplace(id, &tensor).second || flag(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL)) return;
  expect_only(tensor, {});
  const auto constant = tensor.values.find(CUDNN_ATTR_TENSOR_CONSTANT_VALUE);
  expect(constant != tensor.values.end() || pointers_.contains(id), "the variant pack lacks the tensor {}", id);
  const Array array = layout_of(tensor, constant != tensor.values.end() ? constant->second.data() : pointers_.at(id));
  if (!flag(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    in_memory_[id] = array;
    return;
  }
  expect(!is_on_device(array.data), "a scalar must be in host memory");
  by_value_[id] = array.load();
}

void GraphRun::compute() const {
  Interpreter interpreter(*this);
  for (const auto& [id, array] : in_memory_) {
    if (producers_.contains(id)) array.store(interpreter.value(*tensors_.at(id)).values);
  }
}

}  // namespace emulator
// NOLINTEND(misc-no-recursion)
