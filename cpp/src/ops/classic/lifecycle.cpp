#include "core/driver.h"
#include "graph/control_primitives.h"
#include "graph/lowering.h"
#include "hetu/core/communicator.h"
#include "hetu/ops/custom.h"

namespace hetu {
namespace {

// The node's device reaches the function as the first input.
Value lower_lifecycle(Lowering& op) {
  const Device device = op.graph.origin.device;
  const auto number = [&](int value) { return fill(op.graph, {DType::Int32, {}}, value); };
  return call_host(op.graph, {number(device.is_cpu() ? -1 : device.index)}, {{DType::Float32, {1}}}).front();
}

const Operator kSystemInitOp{"system_init", lower_lifecycle};
const Operator kSystemShutdownOp{"system_shutdown", lower_lifecycle};

Node lifecycle_node(const Operator& op, void (*act)(Driver&), const Site& site) {
  auto function = std::make_shared<HostFunction>();
  function->forward = [act](std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
    const int index = inputs[0].values<int32_t>()[0];
    act(driver_for(index < 0 ? cpu() : gpu(index)));
    outputs[0].values<float>()[0] = 0;
  };
  auto node = std::make_shared<NodeData>(op, std::vector<Node>{}, Attributes{}, site);
  node->payload = std::move(function);
  return finish(std::move(node));
}

}  // namespace

Node system_init_op(const Site& site) {
  return lifecycle_node(kSystemInitOp, [](Driver& driver) {
    Communicator::world();
    driver.create_stream()->synchronize();
  }, site);
}

Node system_shutdown_op(const Site& site) {
  return lifecycle_node(kSystemShutdownOp, [](Driver& driver) {
    flush_messages();
    driver.memory().release_cache();
  }, site);
}

}  // namespace hetu
