#include "model/version_1.h"

#include <algorithm>
#include <cmath>

#include "graph/lowering.h"

namespace hetu {
namespace {

enum class Role : uint8_t { Feed, Operand, Result };

// Fed bools, int8 and uint64 changed their dtypes. Integers were operands in the peers' arithmetic, and took no part in
// a result's dtype. The integer quotient of two int32 was one too.
Value lower_version_1_dtype(Lowering& op) {
  const Value x = op[0];
  const std::span peers = std::span(op.inputs()).subspan(1);
  DType floats = DType::Bool;
  for (const Value peer : peers) floats = is_floating(peer.dtype()) ? promoted(floats, peer.dtype()) : floats;
  if (floats == DType::Bool) floats = DType::Float32;
  const Role role = op.choice<Role>("role");
  if (role == Role::Feed && x.dtype() == DType::UInt64) return promote(x, DType::Int64);
  if (role == Role::Feed && x.dtype() == DType::Int8) return cast(x, DType::Int32);
  if (role == Role::Feed) return x.dtype() == DType::Bool ? cast(x, DType::Float32) : x;
  if (role == Role::Operand) return is_floating(x.dtype()) ? x : cast(x, arithmetic_dtype(floats));
  if (x.dtype() != DType::Int64) return cast(x, floats);
  return std::ranges::all_of(peers, [](Value peer) { return peer.dtype() == DType::Int32; }) ? cast(x, DType::Int32)
                                                                                             : x;
}

const Operator kVersion1DTypeOp{"version_1_dtype(x, peers...; role: feed|operand|result)",
                                {.exact = kAllInputs, .no_gradient = {~1U}},
                                lower_version_1_dtype};

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}
bool compares(std::string_view op) {
  return is_among(op, {"equal", "not_equal", "greater", "greater_equal", "less", "less_equal"});
}
bool divides(std::string_view op) { return is_among(op, {"floor_div", "mod"}); }

Node unwrapped(const Node& node) { return &node.data().op == &kVersion1DTypeOp ? node.inputs().front() : node; }

/// The inputs that arrive in one dtype.
std::vector<Node> arithmetic_inputs(const Operator& op, const std::vector<Node>& inputs) {
  std::vector<Node> found;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!op.traits.exact.contains(i)) found.push_back(inputs[i]);
  }
  return found;
}

Node arange_of(const RecordArguments& a) {
  const Arguments steps{{"start", 0}, {"end", a.integer("count", 0, int64_t{1} << 53)}, {"dtype", DType::Float64}};
  Node x =
      apply_operator("mul", {apply_operator("arange", {}, steps, a.site)}, {{"constant", a.number("step")}}, a.site);
  x = apply_operator("add", {x}, {{"constant", a.number("start")}}, a.site);
  return apply_operator("cast", {x}, {{"dtype", DType::Float32}}, a.site);
}

}  // namespace

Node as_in_version_1(const Node& x, const std::vector<Node>& peers, const std::string& role, const Site& site) {
  std::vector inputs{x};
  inputs.insert(inputs.end(), peers.begin(), peers.end());
  return apply_operator(kVersion1DTypeOp.name, std::move(inputs), {{"role", role}}, site);
}

Version1::Version1(const GraphRecords& graph) {
  for (const GraphRecord& record : graph.records) {
    has_gradients_ |= record.op == "gradients";
    const auto dtype = record.attributes.find("dtype");
    for (const DType half : {DType::Float16, DType::BFloat16})
      has_halves_ |=
          dtype != record.attributes.end() && dtype->second == NodeArguments::mapped_type(static_cast<int64_t>(half));
  }
}

bool Version1::is_float(const Node& node) const {
  const NodeData& data = node.data();
  if (data.attributes.has("dtype")) return is_floating(static_cast<DType>(data.attributes.integer("dtype")));
  return floats_.contains(data.id) ||
         (!data.types.empty() && !data.guesses_dtype && is_floating(data.types.front().dtype));
}

Node Version1::node(const Operator& op, const RecordArguments& a) {
  if (op.name == "arange") return arange_of(a);
  std::vector<Node> inputs = a.operands();
  Arguments arguments = a.arguments();
  const OperatorTraits& traits = op.traits;
  const std::vector<Node> peers = arithmetic_inputs(op, inputs);
  const bool takes_integers = traits.integers || op.name == "attention" || (has_halves_ && peers.size() > 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const OperatorTraits& source = unwrapped(inputs[i]).data().op.traits;
    const bool reads_more = traits.reads_other_outputs && (source.tracks || source.reads_other_outputs);
    if (reads_more || traits.sparse.contains(i) || (traits.looks_up && traits.no_gradient.contains(i)))
      inputs[i] = unwrapped(inputs[i]);
    else if (takes_integers && !traits.exact.contains(i) && !is_float(inputs[i]))
      inputs[i] = as_in_version_1(inputs[i], peers, "operand", a.site);
  }
  if (op.name == "concat" && has_halves_ && std::ranges::any_of(inputs, [&](const Node& x) { return is_float(x); })) {
    for (Node& input : inputs) input = as_in_version_1(input, {}, "feed", a.site);
  }
  if (op.name == "pad" && !is_float(a[0]) && a.number("constant") != 0) {
    inputs.push_back(apply_operator(
        "full", {}, {{"shape", Shape{}}, {"value", a.number("constant")}, {"dtype", DType::Float64}}, a.site));
  }
  if (op.name == "masked_fill") inputs.at(1) = apply_operator("equal", {a[1]}, {{"constant", 1}}, a.site);
  if (op.name == "log" && a.number("eps") == 0) inputs.at(0) = apply_operator("clamp", {a[0]}, {{"low", 0.0}}, a.site);
  if (divides(op.name)) {
    arguments["wraps"] = 1;
    const double divisor = a.has("constant") ? a.number("constant") : 0.5;
    if (divisor == std::trunc(divisor) && std::fabs(divisor) < 0x1p63)
      arguments["constant"] = static_cast<int64_t>(divisor);
  }
  const Node made = with_values_of_version_1(op.name, std::move(inputs), arguments, a.site);
  return has_gradients_ ? with_ties_of_version_1(made, a.site) : made;
}

std::vector<Node> Version1::results(const RecordArguments& a, std::vector<Node> made) {
  const std::string& name = a.record.op;
  if (name == "input" && a.integer("dtype") == -1) return {as_in_version_1(made.front(), {}, "feed", a.site)};
  const Operator* op = find_operator(name);
  if (op == nullptr || a.inputs.empty()) return made;
  const bool picks_its_dtype = compares(name) || divides(name);
  const std::vector<Node> peers = picks_its_dtype ? a.inputs : arithmetic_inputs(*op, a.inputs);
  const bool all_float = std::ranges::all_of(peers, [&](const Node& peer) { return is_float(peer); });
  const bool has_large_divisor = divides(name) && a.has("constant") && !(std::fabs(a.number("constant")) <= INT32_MAX);
  const bool converts =
      compares(name) || (!all_float && !has_large_divisor && (divides(name) || (has_halves_ && peers.size() > 1)));
  const bool moves_floats = !op->traits.no_gradient.contains(0) && !op->traits.differentiates && is_float(a[0]);
  for (Node& result : made) {
    if (converts) result = as_in_version_1(result, peers, "result", a.site);
    if (moves_floats || (!peers.empty() && !divides(name))) floats_.insert(result.id());
  }
  return made;
}

}  // namespace hetu
