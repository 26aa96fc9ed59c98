#include "libraries/attention_graph.h"

#include "libraries/libraries.h"

#ifdef HETU_HAS_CUDNN_FRONTEND

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <mutex>

namespace hetu::cuda {

namespace fe = cudnn_frontend;

struct AttentionGraph::Plan {
  using Described = std::shared_ptr<fe::graph::Tensor_attributes>;

  explicit Plan(const Description& description) : d(description) {
    graph.set_io_data_type(d.is_bfloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const Described q = input(Q);
    const Described k = input(K);
    const Described v = input(V);
    if (!d.tensors[Gradient]) {
      const auto [out, log_sums] = graph.sdpa(q, k, v, options<fe::graph::SDPA_attributes>().set_generate_stats(true));
      describe(out, Out)->set_output(true);
      describe(log_sums, LogSums)->set_output(true);
      return;
    }
    const auto [dq, dk, dv] = graph.sdpa_backward(q, k, v, input(Out), input(Gradient), input(LogSums),
                                                  options<fe::graph::SDPA_backward_attributes>());
    describe(dq, Dq)->set_output(true);
    describe(dk, Dk)->set_output(true);
    describe(dv, Dv)->set_output(true);
  }

  template <class Options>
  Options options() {
    Options options;
    options.set_attn_scale(d.scale);
    if (d.causal) {
      using enum fe::DiagonalAlignment_t;
      const bool is_square = d.tensors[Q].extents[2] == d.tensors[K].extents[2];
      options.set_diagonal_alignment(is_square ? TOP_LEFT : BOTTOM_RIGHT).set_diagonal_band_right_bound(0);
    }
    if (d.tensors[Bias]) options.set_bias(input(Bias));
    if (d.tensors[KeyLengths])
      options.set_padding_mask(true).set_seq_len_q(input(QueryLengths)).set_seq_len_kv(input(KeyLengths));
    if (d.tensors[Seed]) options.set_dropout(d.drop_rate, input(Seed), input(Offset));
    return options;
  }

  Described input(Role role) { return describe(graph.tensor(fe::graph::Tensor_attributes()), role); }

  Described describe(Described tensor, Role role) const {
    const auto& [extents, strides] = d.tensors[role];
    tensor->set_uid(role + 1).set_dim({extents.begin(), extents.end()}).set_stride({strides.begin(), strides.end()});
    if (role == LogSums || role == Bias) tensor->set_data_type(fe::DataType_t::FLOAT);
    if (role == QueryLengths || role == KeyLengths) tensor->set_data_type(fe::DataType_t::INT32);
    if (role == Seed || role == Offset) tensor->set_data_type(fe::DataType_t::INT64);
    return tensor;
  }

  fe::error_t check_support(cudnnHandle_t handle) {
    fe::error_t status = graph.validate();
    if (status.is_good()) status = graph.build_operation_graph(handle);
    if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A});
    return status.is_good() ? graph.check_support() : status;
  }

  const Description& d;
  fe::graph::Graph graph;
  std::mutex executing;  // a cuDNN plan serves one thread at a time
};

AttentionGraph::AttentionGraph(const Description& description, cudnnHandle_t handle)
    : description(description), plan_(std::make_unique<Plan>(this->description)) {
  fe::error_t status =
      description.compiles ? plan_->graph.build(handle, {fe::HeurMode_t::A}) : plan_->check_support(handle);
  if (status.is_good() && description.compiles) status = plan_->graph.get_workspace_size(workspace_bytes);
  if (status.is_good()) return;
  const std::string reason = status.get_message();
  refusal = "cuDNN has no engine for it (" + reason.substr(0, reason.find('\n')) + ")";
}

std::string AttentionGraph::execute(cudnnHandle_t handle, const std::array<void*, kRoles>& addresses,
                                    void* workspace) const {
  std::unordered_map<int64_t, void*> by_id;
  for (size_t role = 0; role < kRoles; ++role) {
    if (description.tensors[role]) by_id[static_cast<int64_t>(role) + 1] = addresses[role];
  }
  const std::scoped_lock lock(plan_->executing);
  fe::error_t status = plan_->graph.execute(handle, by_id, workspace);
  return status.is_good() ? "" : "cuDNN could not compute attention: " + status.get_message();
}

bool has_cudnn_frontend() { return true; }

#else

namespace hetu::cuda {

struct AttentionGraph::Plan {};

AttentionGraph::AttentionGraph(const Description& description, cudnnHandle_t /*handle*/)
    : description(description), refusal("there is no front end") {}

std::string AttentionGraph::execute(cudnnHandle_t /*handle*/, const std::array<void*, kRoles>& /*addresses*/,
                                    void* /*workspace*/) const {
  return refusal;
}

bool has_cudnn_frontend() { return false; }

#endif

AttentionGraph::~AttentionGraph() = default;

}  // namespace hetu::cuda
