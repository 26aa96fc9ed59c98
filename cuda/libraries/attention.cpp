// Attention of half width through cuDNN's fused kernels. Its front end is slow to compile, so only this file has it.
#include "libraries/libraries.h"

#ifdef HETU_HAS_CUDNN_FRONTEND

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "backend/attention_problem.h"
#include "kernels/attention.h"
#include "libraries/cudnn_support.h"

namespace hetu::cuda {
namespace {

namespace fe = cudnn_frontend;
using Described = std::shared_ptr<fe::graph::Tensor_attributes>;
using Operand = AttentionProblem::Operand;

// Up to this version the front end copies lengths from a temporary on the host, which a recorded launch cannot repeat.
constexpr size_t kLastUnrecordable = 91500;

// Tensors are known by the number of their argument, plus one.
constexpr int64_t kLogSums = 100;

// For these sizes, cuDNN's gradient on Hopper is NaN where all of a query's scores are below about -89.
bool gradient_may_overflow(const AttentionProblem& p) {
  return p.pass != AttentionProblem::Pass::Forward && (p.queries == 1 || p.keys % 128 == 64);
}

/// cuDNN's dropout draws other numbers than ours, and it does not promise zeros for a query that sees no key.
bool applies(const KernelSpec& spec, const AttentionProblem& p) {
  const auto in_whole_vectors = [&](const View& view) {
    if (view.dtype() != p.dtype) return true;  // the statistics
    const auto aligned_axis = [&](int axis) {
      return view.shape()[axis] == 1 || (view.strides[axis] > 0 && view.strides[axis] % 8 == 0);
    };
    return view.elements() < INT32_MAX && view.offset % 8 == 0 && view.shape()[3] % 8 == 0 && view.strides[3] == 1 &&
           aligned_axis(0) && aligned_axis(1) && aligned_axis(2);
  };
  return is_half(p.dtype) && !p.mask && !p.seed && p.reach > 0 && p.batch <= kMostImages && p.heads <= kMostImages &&
         !gradient_may_overflow(p) && cudnnGetVersion() > kLastUnrecordable &&
         std::ranges::all_of(spec.inputs, in_whole_vectors) && std::ranges::all_of(spec.outputs, in_whole_vectors);
}

class Attention final : public Kernel {
 public:
  explicit Attention(const AttentionProblem& problem) : p_(problem) {
    graph_.set_io_data_type(p_.dtype == DType::Float16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const Shape queries{p_.batch, p_.heads, p_.queries, p_.width};
    const Shape keys{p_.batch, p_.key_heads(), p_.keys, p_.width};
    const Shape values{p_.batch, p_.key_heads(), p_.keys, p_.value_width};
    const Shape outputs{p_.batch, p_.heads, p_.queries, p_.value_width};
    const Described q = describe(input(), p_.q, queries);
    const Described k = describe(input(), p_.k, keys);
    const Described v = describe(input(), p_.v, values);
    if (forward()) {
      const auto [out, log_sums] = graph_.sdpa(q, k, v, options<fe::graph::SDPA_attributes>().set_generate_stats(true));
      describe(out, p_.out, outputs)->set_output(true);
      describe_log_sums(log_sums)->set_output(true);
      return;
    }
    const Described out = describe(input(), p_.out, outputs);
    const Described gradient = describe(input(), p_.gradient, outputs);
    const auto [dq, dk, dv] = graph_.sdpa_backward(q, k, v, out, gradient, describe_log_sums(input()),
                                                   options<fe::graph::SDPA_backward_attributes>());
    describe(dq, p_.dq, queries)->set_output(true);
    describe(dk, p_.dk, keys)->set_output(true);
    describe(dv, p_.dv, values)->set_output(true);
  }

  /// Whether cuDNN has a kernel for it.
  bool build(cudnnHandle_t handle) {
    int64_t bytes = 0;
    if (graph_.build(handle, {fe::HeurMode_t::A}).is_bad() || graph_.get_workspace_size(bytes).is_bad()) return false;
    WorkspaceLayout layout;
    log_sums_ = layout.add<float>(rows());
    scratch_ = layout.add<char>(bytes);
    workspace_bytes = layout.bytes;
    return true;
  }

  void launch(const Launch& launch) const override {
    float* log_sums = log_sums_.in(launch);
    auto* statistics = launch.get<float>(static_cast<size_t>(p_.statistics.argument));
    std::unordered_map<int64_t, void*> addresses{{kLogSums, log_sums}};
    for (const int argument : arguments_) addresses[argument + 1] = launch.arguments[static_cast<size_t>(argument)];
    if (!forward()) gpu_kernels::to_log_sums(*launch.stream, log_sums, statistics, rows());
    const std::scoped_lock lock(executing_);
    fe::error_t status = graph_.execute(cudnn_for(launch), addresses, scratch_.in(launch));
    require(status.is_good(), ErrorKind::Device, "cuDNN could not compute attention: {}", status.get_message());
    if (forward()) gpu_kernels::to_statistics(*launch.stream, statistics, log_sums, rows());
  }

 private:
  bool forward() const { return p_.pass == AttentionProblem::Pass::Forward; }
  int64_t rows() const { return p_.batch * p_.heads * p_.queries; }
  Described input() { return graph_.tensor(fe::graph::Tensor_attributes()); }

  template <class Options>
  Options options() const {
    Options options;
    options.set_attn_scale(static_cast<float>(p_.scale));
    if (p_.reach < p_.keys) {
      using enum fe::DiagonalAlignment_t;
      options.set_diagonal_alignment(p_.queries == p_.keys ? TOP_LEFT : BOTTOM_RIGHT).set_diagonal_band_right_bound(0);
    }
    return options;
  }

  // An axis of extent 1 gets the stride that it would have in a row-major tensor.
  Described describe(Described tensor, const Operand& operand, const Shape& shape) {
    std::vector<int64_t> strides{operand.batch, operand.head, operand.row, operand.column};
    const Shape dense = dense_strides(shape);
    std::ranges::transform(strides, dense, strides.begin(),
                           [](int64_t own, int64_t usual) { return own != 0 ? own : usual; });
    tensor->set_uid(operand.argument + 1).set_dim({shape.begin(), shape.end()}).set_stride(strides);
    arguments_.push_back(operand.argument);
    return tensor;
  }

  Described describe_log_sums(Described tensor) const {
    tensor->set_uid(kLogSums)
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({p_.batch, p_.heads, p_.queries, 1})
        .set_stride({p_.heads * p_.queries, p_.queries, 1, 1});
    return tensor;
  }

  AttentionProblem p_;
  fe::graph::Graph graph_;
  mutable std::mutex executing_;  // concurrent runs share this kernel, and a cuDNN plan serves one thread at a time
  std::vector<int> arguments_;
  WorkspaceLayout::Array<float> log_sums_;
  WorkspaceLayout::Array<char> scratch_;
};

}  // namespace

Prepared prepare_attention(const KernelSpec& spec) {
  const AttentionProblem problem(spec);
  if (!applies(spec, problem)) return nullptr;
  auto kernel = std::make_unique<Attention>(problem);
  // The handle that plans is never destroyed, since its plans outlive this call.
  static std::mutex mutex;
  static auto* const by_device = new std::map<int, CudaStream>;
  const std::scoped_lock lock(mutex);
  CudaStream& stream = by_device->try_emplace(current_device(), current_device()).first->second;
  return kernel->build(stream.companion<Cudnn>().handle) ? std::move(kernel) : nullptr;
}

}  // namespace hetu::cuda

#else

hetu::Prepared hetu::cuda::prepare_attention(const KernelSpec& /*spec*/) { return nullptr; }

#endif
