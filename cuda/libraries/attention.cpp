// Half-precision attention through cuDNN's fused kernels.
#include "attention/attention.h"

#include "attention/cudnn_operands.h"
#include "backend/traffic.h"
#include "core/recently_used.h"
#include "kernels/kernels.h"
#include "libraries/attention_graph.h"
#include "libraries/cudnn_support.h"

namespace hetu::cuda {
namespace {

using gpu_kernels::CudnnOperands;
using Description = AttentionGraph::Description;
using Operand = AttentionProblem::Operand;
using SharedGraph = std::shared_ptr<const AttentionGraph>;
using enum AttentionGraph::Role;

// Up to this version the front end copies lengths from a temporary on the host, which a recorded launch cannot repeat.
constexpr size_t kLastUnrecordable = 91500;

// Building a plan compiles a kernel, which takes seconds. Those that kernels still hold stay alive past this count.
constexpr size_t kMostCachedPlans = 256;

constexpr size_t kMostArguments = 12;

/// The operands in half precision, in the order of their roles.
constexpr std::array kMatrices{&AttentionProblem::q,   &AttentionProblem::k,        &AttentionProblem::v,
                               &AttentionProblem::out, &AttentionProblem::gradient, &AttentionProblem::dq,
                               &AttentionProblem::dk,  &AttentionProblem::dv};

bool is_forward(const AttentionProblem& p) { return p.pass == AttentionProblem::Pass::Forward; }

Shape shape_of(const AttentionProblem& p, size_t role) {
  const bool by_key = role == K || role == V || role == Dk || role == Dv;
  const bool of_values = role == V || role == Out || role == Gradient || role == Dv;
  return {p.batch, by_key ? p.key_heads() : p.heads, by_key ? p.keys : p.queries, of_values ? p.value_width : p.width};
}

AttentionGraph::Tensor tensor_of(const Shape& shape, const Shape& strides) {
  return {{shape[0], shape[1], shape[2], shape[3]}, {strides[0], strides[1], strides[2], strides[3]}};
}

AttentionGraph::Tensor row_major(const Shape& shape) { return tensor_of(shape, dense_strides(shape)); }

/// It looks at nothing in which the two passes of a dropout differ, since both must draw alike.
std::optional<std::string> refusal_of(const KernelSpec& spec, const AttentionProblem& p, const CudnnOperands& extras) {
  if (!has_cudnn_frontend()) return "Hetu was built without cuDNN's front end (nvidia-cudnn-frontend)";
  if (!is_half(p.dtype)) return "cuDNN's fused attention takes only f16 and bf16";
  if (p.seed && spec.attributes.has("exact_draws"))
    return "cuDNN's dropout draws other numbers, so it needs amp, and no mask's gradient or second derivative";
  if (p.batch > kMostImages || p.heads > kMostImages) return kTooManyImages;
  if (p.queries == 1 && (p.seed || !is_forward(p))) return "cuDNN's gradient can be NaN with one query";
  if (extras.bias_samples > 0 && gpu_kernels::is_decoding(spec))
    return "cuDNN cannot follow our forward pass for a few masked queries";
  if (cudnnGetVersion() <= kLastUnrecordable) return "attention needs a cuDNN newer than 9.15.0";
  if (p.width % 8 != 0 || p.value_width % 8 != 0) return "cuDNN needs head sizes that are multiples of 8";
  if (std::max(p.width, p.value_width) > 256 && (p.seed || !is_forward(p)))
    return "cuDNN's gradient takes head sizes of up to 256";
  int64_t largest = extras.bias_rows() * (extras.bias_queries == 1 ? p.queries : 1) * extras.bias_stride;
  for (const size_t role : {Q, K, V, Out}) largest = std::max(largest, shape_of(p, role).elements());
  if (largest >= INT32_MAX) return "cuDNN takes tensors of up to 2^31 - 2 elements";
  return std::nullopt;
}

/// With row-major operands.
Description description_of(const AttentionProblem& p, const CudnnOperands& extras, bool forward) {
  Description d{.is_bfloat16 = p.dtype == DType::BFloat16,
                .causal = p.reach < p.keys && !extras.bias_is_causal,
                .scale = static_cast<float>(p.scale),
                .drop_rate = static_cast<float>(1 - p.keep_prob)};
  for (size_t role = Q; role <= (forward ? Out : Dv); ++role) d.tensors[role] = row_major(shape_of(p, role));
  d.tensors[LogSums] = row_major({p.batch, p.heads, p.queries, 1});
  if (extras.bias_samples > 0) {
    d.tensors[Bias] = row_major(
        {extras.bias_samples, extras.bias_heads, extras.bias_queries * extras.bias_copies, extras.bias_stride});
    d.tensors[Bias].extents[3] = p.keys;
  }
  if (extras.has_lengths) d.tensors[QueryLengths] = d.tensors[KeyLengths] = row_major({p.batch, 1, 1, 1});
  if (p.seed) d.tensors[Seed] = d.tensors[Offset] = row_major({1, 1, 1, 1});
  return d;
}

SharedGraph graph_for(const Description& description) {
  using Entry = std::pair<int, SharedGraph>;
  static auto* const graphs = new RecentlyUsed<Entry>(kMostCachedPlans);  // guarded by the handle
  const PlanningHandle handle;
  const int device = current_device();
  const auto matches = [&](const Entry& entry) {
    return entry.first == device && entry.second->description == description;
  };
  const auto make = [&] { return Entry{device, std::make_shared<const AttentionGraph>(description, handle)}; };
  return graphs->find_or_add(matches, make).second;
}

class CudnnAttention final : public Kernel {
 public:
  explicit CudnnAttention(const KernelSpec& spec)
      : p_(spec), extras_(p_, layout_), description_(description_of(p_, extras_, is_forward(p_))) {
    if (const auto reason = refusal_of(spec, p_, extras_)) refusal = *reason;
    if (refusal.empty() && p_.seed && !is_dry_run()) ask_for_both_passes();
    if (!refusal.empty()) return;
    for (size_t role = Q; role <= Dv; ++role) {
      if (p_.*kMatrices[role]) place(spec, role);
    }
    int64_t scratch_bytes = bytes_of_sums();
    if (!is_dry_run()) {
      graph_ = graph_for(description_);
      refusal = graph_->refusal;
      require(refusal.empty() || !p_.seed, ErrorKind::Device, "{}, though it had one for the other pass", refusal);
      scratch_bytes = graph_->workspace_bytes;
    }
    const int64_t bias_bytes = 4 * extras_.bias_rows() * extras_.bias_copies * extras_.bias_stride;
    const int64_t log_sum_bytes = 4 * p_.batch * p_.heads * p_.queries;
    implementation.traffic.extra += static_cast<size_t>(2 * (bytes_of_sums() + bias_bytes + log_sum_bytes));
    implementation.name = copies_.empty() ? "cuDNN" : "cuDNN (with aligned copies)";
    scratch_ = layout_.add<char>(scratch_bytes);
    workspace_bytes = layout_.bytes;
  }

  void launch(const Launch& given) const override {
    std::array<void*, kMostArguments> arguments{};
    std::ranges::copy(given.arguments, arguments.begin());
    Launch launch = given;
    launch.arguments = std::span(arguments).first(given.arguments.size());
    for (const Copy& copy : copies_) {
      arguments[copy.argument] = copy.memory.in(launch);
      if (copy.is_input) copy.mover.run(*launch.stream, arguments[copy.argument], given.arguments[copy.argument]);
    }
    extras_.before(launch, p_);
    std::array<void*, AttentionGraph::kRoles> addresses{};
    for (size_t role = Q; role <= Dv; ++role) {
      if (const Operand operand = p_.*kMatrices[role])
        addresses[role] = arguments[static_cast<size_t>(operand.argument)];
    }
    addresses[LogSums] = extras_.log_sums.in(launch);
    addresses[Bias] = extras_.bias.in(launch);
    addresses[QueryLengths] = extras_.lengths.in(launch);
    addresses[KeyLengths] = extras_.lengths.in(launch, 1);
    addresses[Seed] = extras_.seed.in(launch);
    addresses[Offset] = extras_.seed.in(launch, 1);
    const std::string complaint = graph_->execute(cudnn_for(launch), addresses, scratch_.in(launch));
    require(complaint.empty(), ErrorKind::Device, "{}", complaint);
    extras_.after(launch, p_);
    for (const Copy& copy : copies_) {
      if (!copy.is_input) copy.mover.run(*launch.stream, given.arguments[copy.argument], arguments[copy.argument]);
    }
  }

  std::string refusal;

 private:
  struct Copy {
    size_t argument;
    bool is_input;
    WorkspaceLayout::Array<uint16_t> memory;
    gpu_kernels::StridedCopy mover;
  };

  /// Our kernels would drop other weights than cuDNN's.
  void ask_for_both_passes() {
    for (const bool forward : {true, false}) {
      Description description = description_of(p_, extras_, forward);
      description.compiles = false;
      if (refusal.empty()) refusal = graph_for(description)->refusal;
    }
  }

  /// cuDNN takes an operand where it lies if its rows are aligned vectors, and otherwise a copy.
  void place(const KernelSpec& spec, size_t role) {
    Operand& operand = p_.*kMatrices[role];
    const auto argument = static_cast<size_t>(operand.argument);
    const bool is_input = argument < spec.inputs.size();
    const int64_t offset = (is_input ? spec.inputs[argument] : spec.outputs[argument - spec.inputs.size()]).offset;
    const TensorType type{p_.dtype, shape_of(p_, role)};
    const View dense{type, dense_strides(type.shape)};
    View own{type, {operand.batch, operand.head, operand.row, operand.column}};
    bool aligned = offset % 8 == 0 && operand.column == 1;
    for (int axis = 0; axis < 3; ++axis) {
      if (type.shape[axis] == 1) own.strides[axis] = dense.strides[axis];
      aligned &= own.strides[axis] > 0 && own.strides[axis] % 8 == 0;
    }
    if (aligned) {
      description_.tensors[role] = tensor_of(type.shape, own.strides);
      return;
    }
    copies_.push_back({argument, is_input, layout_.add<uint16_t>(type.shape.elements()),
                       is_input ? gpu_kernels::StridedCopy(dense, own) : gpu_kernels::StridedCopy(own, dense)});
    operand = {operand.argument, dense.strides[0], dense.strides[1], dense.strides[2], 1};
    implementation.traffic.extra += 2 * type.bytes();
  }

  /// The backward pass sums the gradient of q in float32, and writes those of shared keys and values for every head.
  int64_t bytes_of_sums() const {
    if (is_forward(p_)) return 0;
    const int64_t of_keys = p_.group > 1 ? 2 * p_.keys * (p_.width + p_.value_width) : 0;
    return p_.batch * p_.heads * (4 * p_.queries * (p_.width + 1) + of_keys);
  }

  AttentionProblem p_;  // with the strides of any copies
  WorkspaceLayout layout_;
  CudnnOperands extras_;
  Description description_;
  std::vector<Copy> copies_;
  SharedGraph graph_;
  WorkspaceLayout::Array<char> scratch_;
};

}  // namespace

Offer cudnn_attention(const KernelSpec& spec) {
  auto kernel = std::make_unique<CudnnAttention>(spec);
  if (!kernel->refusal.empty()) return kernel->refusal;
  return Prepared(std::move(kernel));
}

}  // namespace hetu::cuda
