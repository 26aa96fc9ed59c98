// Half-precision attention through cuDNN's fused kernels. Its front end is slow to compile, so only this file has it.
#include "libraries/libraries.h"

#ifdef HETU_HAS_CUDNN_FRONTEND

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "backend/attention_problem.h"
#include "backend/traffic.h"
#include "core/recently_used.h"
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

// Building a plan compiles a kernel, which takes seconds. Those that kernels still hold stay alive past this count.
constexpr size_t kMostCachedPlans = 256;

std::optional<std::string> refusal_of(const KernelSpec& spec, const AttentionProblem& p) {
  const auto in_whole_vectors = [&](const View& view) {
    if (view.dtype() != p.dtype) return true;  // the statistics
    const auto aligned_axis = [&](int axis) {
      return view.shape()[axis] == 1 || (view.strides[axis] > 0 && view.strides[axis] % 8 == 0);
    };
    return view.offset % 8 == 0 && view.shape()[3] % 8 == 0 && view.strides[3] == 1 && aligned_axis(0) &&
           aligned_axis(1) && aligned_axis(2);
  };
  const auto all_operands = [&](const auto& holds) {
    return std::ranges::all_of(spec.inputs, holds) && std::ranges::all_of(spec.outputs, holds);
  };
  if (!is_half(p.dtype)) return "cuDNN's fused attention takes only f16 and bf16";
  if (p.mask) return "cuDNN does not promise zeros for a query whose keys are all masked";
  if (p.reach <= 0) return "cuDNN does not promise zeros for a query that sees no key";
  if (p.seed) return "cuDNN's dropout draws other numbers than Hetu's";
  if (p.batch > kMostImages || p.heads > kMostImages) return kTooManyImages;
  if (gradient_may_overflow(p)) return "cuDNN's gradient can be NaN with one query, or 64 keys past a multiple of 128";
  if (cudnnGetVersion() <= kLastUnrecordable) return "attention needs a cuDNN newer than 9.15.0";
  if (!all_operands([](const View& view) { return view.elements() > 0 && view.elements() < INT32_MAX; }))
    return "cuDNN takes tensors of 1 to 2^31 - 2 elements";
  if (!all_operands(in_whole_vectors)) return "cuDNN needs head sizes, strides and offsets that are multiples of 8";
  return std::nullopt;
}

/// cuDNN's plan for one problem. It knows no address, so all layers and steps with that problem share it.
class AttentionPlan {
 public:
  AttentionPlan(const AttentionProblem& problem, cudnnHandle_t handle) : p_(problem) {
    describe_graph();
    int64_t bytes = 0;
    fe::error_t status = graph_.build(handle, {fe::HeurMode_t::A});
    if (status.is_good()) status = graph_.get_workspace_size(bytes);
    if (status.is_bad()) refusal = message("cuDNN has no engine for it ({})", first_line(status.get_message()));
    log_sums_ = layout.add<float>(rows());
    scratch_ = layout.add<char>(bytes);
  }

  void launch(const Launch& launch) const {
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

  const AttentionProblem& problem() const { return p_; }

  const int device = current_device();
  std::optional<std::string> refusal;
  WorkspaceLayout layout;

 private:
  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

  void describe_graph() {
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
  mutable std::mutex executing_;  // a cuDNN plan serves one thread at a time
  std::vector<int> arguments_;
  WorkspaceLayout::Array<float> log_sums_;
  WorkspaceLayout::Array<char> scratch_;
};

std::shared_ptr<const AttentionPlan> plan_for(const AttentionProblem& problem) {
  using Shared = std::shared_ptr<const AttentionPlan>;
  static auto* const plans = new RecentlyUsed<Shared>(kMostCachedPlans);  // guarded by the handle
  const PlanningHandle handle;
  const int device = current_device();
  return plans->find_or_add([&](const Shared& plan) { return plan->device == device && plan->problem() == problem; },
                            [&] { return std::make_shared<const AttentionPlan>(problem, handle); });
}

}  // namespace

bool has_cudnn_frontend() { return true; }

Offer cudnn_attention(const KernelSpec& spec) {
  AttentionProblem problem(spec);
  if (const auto refusal = refusal_of(spec, problem)) return *refusal;
  // The backward pass sums the queries' gradient in float32: it clears that, adds to it, and converts it.
  const bool forward = problem.pass == AttentionProblem::Pass::Forward;
  const auto rows = static_cast<size_t>(problem.batch * problem.heads * problem.queries);
  const size_t sums = rows * sizeof(float) * (forward ? 1 : 2 + static_cast<size_t>(problem.width));
  const auto described = [&](Prepared kernel) { return named("cuDNN", also_moving(3 * sums, std::move(kernel))); };
  if (is_dry_run()) return described(planned_kernel(sums));
  problem.number = 0;  // It keys dropout alone, and would tell layers apart.
  const std::shared_ptr<const AttentionPlan> plan = plan_for(problem);
  if (plan->refusal) return *plan->refusal;
  return described(make_kernel([plan](const Launch& launch) { plan->launch(launch); }, plan->layout.bytes));
}

}  // namespace hetu::cuda

#else

bool hetu::cuda::has_cudnn_frontend() { return false; }

hetu::cuda::Offer hetu::cuda::cudnn_attention(const KernelSpec& /*spec*/) {
  return "Hetu was built without cuDNN's front end (nvidia-cudnn-frontend)";
}

#endif
