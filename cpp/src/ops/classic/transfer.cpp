#include "hetu/ops/transfer.h"

#include "primitives/primitives.h"

namespace hetu {
namespace {

const Operator kTransferOp{
    "data_transfer(x)", {.exact = kAllInputs, .transfers = true}, [](Lowering& op) { return identity(op[0]); }};

}  // namespace

Node datah2d_op(const Node& x, Device device, const Site& site) {
  Site placed = site;
  placed.device = device;
  return apply(kTransferOp, {x}, {}, placed);
}

Node datad2h_op(const Node& x, const Site& site) { return datah2d_op(x, cpu(), site); }

}  // namespace hetu
