#include <algorithm>
#include <atomic>
#include <cctype>
#include <map>
#include <mutex>
#include <set>
#include <unordered_set>
#include <utility>

#include "graph/inference.h"
#include "graph/scope.h"
#include "hetu/graph/eval_mode.h"

namespace hetu {
namespace {

thread_local bool in_eval_mode = false;

Attributes with_eval_mode(const Signature& signature, const Attributes& given) {
  const bool has_modes = std::ranges::count(signature.parameters, "eval", &Parameter::name) > 0;
  return has_modes && !given.has("eval") ? given.with({"eval", true}) : given;
}

std::map<std::string_view, const Operator*>& registry() {
  static auto& operators = *new std::map<std::string_view, const Operator*>;  // Other threads may outlast exit.
  return operators;
}

const char* interned(std::string_view file) {
  static std::mutex mutex;
  static auto* const files = new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  const auto found = files->find(file);
  return (found != files->end() ? found : files->emplace(file).first)->c_str();
}

int64_t next_id() {
  static std::atomic<int64_t> created{0};
  return created++;
}

}  // namespace

Site::Site(std::string_view file, int line, std::optional<Device> device)
    : file(interned(file)), line(line), device(device) {}

std::string Site::str() const {
  const std::string_view path = file;
  return message("{}:{}", path.substr(path.rfind('/') + 1), line);
}

Operator::Operator(std::string text, const OperatorTraits& traits, Lower lower)
    : signature(*new Signature(std::move(text))), name(signature.name), traits(traits), lower(lower) {
  if (!registry().emplace(name, this).second) throw std::logic_error(message("{} is defined twice", name));
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, op] : registry()) names.emplace_back(name);
  return names;
}

std::string operator_signature(std::string_view name) {
  return registry().contains(name) ? registry()[name]->signature.text : "";
}

const Operator* find_operator(std::string_view name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : found->second;
}

NodeData::NodeData(const Operator& op, std::vector<Node> inputs, const Attributes& attributes, const Site& site,
                   std::vector<std::string_view> computed)
    : op(op), inputs(std::move(inputs)), computed(std::move(computed)), site(site) {
  try {
    for (const Node& input : this->inputs) {
      require_value(input.defined(), "an input is an undefined node");
      require_value(!input.data().op.traits.optimizes, "{} has no value, and cannot be an input", input.data());
    }
    this->attributes = in_eval_mode ? with_eval_mode(op.signature, attributes) : attributes;
    if (op.signature.is_public) this->attributes = op.signature.bind(operand_count(), this->attributes, this->computed);
    if (op.traits.check != nullptr && this->computed.empty()) op.traits.check(this->attributes, operand_count());
    if (op.traits.prepare != nullptr) op.traits.prepare(*this);
  } catch (const Error& error) {
    throw error.about(message("{} ({})", op.name, site));
  }
  id = next_id();  // after those of its parts
}

// A chain of shared pointers would unwind by recursion. Instead the outermost destructor drops them all in turn.
NodeData::~NodeData() {
  thread_local std::vector<Node>* undropped = nullptr;
  if (undropped != nullptr) {
    for (Node& input : inputs) undropped->push_back(std::move(input));
    return;
  }
  undropped = &inputs;
  while (!inputs.empty()) {
    const Node last = std::move(inputs.back());
    inputs.pop_back();
  }
  undropped = nullptr;
}

std::string NodeData::op_type() const {
  std::string type;
  bool starts_word = true;
  for (const char letter : op.name) {
    if (letter != '_') type += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = letter == '_';
  }
  return type + "Op";
}

std::string NodeData::name() const { return given_name.empty() ? op_type() + std::to_string(id) : given_name; }
std::string NodeData::str() const { return message("{} \"{}\" ({})", op.name, name(), site); }

bool set_eval_mode(bool enabled) { return std::exchange(in_eval_mode, enabled); }

EvalMode::EvalMode(bool enabled) : outer_(set_eval_mode(enabled)) {}
EvalMode::~EvalMode() { set_eval_mode(outer_); }

Node finish(std::shared_ptr<NodeData> node) {
  enter_open_scope(*node);
  infer(*node);
  return Node(std::move(node));
}

Node apply(const Operator& op, std::vector<Node> inputs, const Attributes& attributes, const Site& site) {
  return finish(std::make_shared<NodeData>(op, std::move(inputs), attributes, site));
}

const NodeData& Node::data() const {
  require(defined(), ErrorKind::Value, "the node is undefined");
  return *data_;
}

int64_t Node::id() const { return data().id; }
std::string Node::name() const { return data().name(); }
std::string_view Node::operator_name() const { return data().op.name; }
std::string Node::op_type() const { return data().op_type(); }
const std::vector<Node>& Node::inputs() const { return data().inputs; }
const Site& Node::site() const { return data().site; }

std::optional<TensorType> Node::type() const {
  if (data().types.empty()) return std::nullopt;
  const TensorType& type = data().types.front();
  return has_dynamic_rows(type) ? with_rows(type, kUnknownSize) : type;
}

bool Node::trainable() const {
  return !data().states.empty() && data().states.front().role == StateSpec::Role::Trainable;
}

Tensor Node::initial_value() const { return data().states.empty() ? Tensor() : data().states.front().value.tensor(); }

std::vector<Node> topological_order(const std::vector<Node>& roots) {
  struct Visit {
    const Node* node;
    size_t next_input;
  };
  std::vector<Node> order;
  std::unordered_set<const NodeData*> seen;
  std::vector<Visit> path;
  const auto enter = [&](const Node& node) {
    if (seen.insert(&node.data()).second) path.push_back({&node, 0});
  };
  for (const Node& root : roots) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_input < visit.node->inputs().size()) {
        enter(visit.node->inputs()[visit.next_input++]);
      } else {
        order.push_back(*visit.node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace hetu
