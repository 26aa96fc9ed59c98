// The ONNX family: recurrent layers.
#include "ops/onnx.h"

namespace hetu {
namespace {

enum class OnnxCell : uint8_t { Tanh, Relu, Gru, GruLinearBeforeReset, Lstm };

/// One direction of ONNX's RNN, GRU or LSTM, unrolled.
class Recurrence {
 public:
  explicit Recurrence(const Lowering& op) : op_(op), cell_(static_cast<OnnxCell>(op.integer("cell"))) {
    require_shape(is_floating(op[0].dtype()) && op[0].rank() == 3 && op[1].rank() == 2 && op[2].rank() == 2,
                  "{} must be (length, batch, width), and the weights {} and {} matrices", op[0], op[1], op[2]);
    hidden_ = op[2].shape()[1];
    const int64_t gates = cell_ == OnnxCell::Lstm ? 4 : 3;
    width_ = hidden_ * (cell_ <= OnnxCell::Relu ? 1 : gates);
    const Shape state{op[0].shape()[1], hidden_};
    recurrent_ = swap_axes(input(2, {width_, hidden_}));
    bias_ = input(3, {2, width_});
    h_ = input(4, state);
    c_ = input(5, state);
  }

  Value run() {
    const Shape& shape = op_[0].shape();
    const Value rows = input(0, {shape[0] * shape[1], shape[2]});
    const Value projected = matmul(rows, swap_axes(input(1, {width_, shape[2]}))) + slice_axis(bias_, 0, 0, 1);
    Values outputs;
    for (int64_t time = 0; time < shape[0]; ++time) {
      const Value h = h_;
      const Value c = c_;
      step(slice_axis(projected, 0, time * shape[1], shape[1]));
      outputs.push_back(h_);
      if (!op_.flag("ragged")) continue;
      const Value lengths = input(7, {shape[1], 1});
      const Value running = less(fill_like(lengths, static_cast<double>(time)), lengths);
      outputs.back() = select(running, h_, fill_like(h_, 0));
      h_ = select(running, h_, h);
      c_ = select(running, c_, c);
    }
    outputs.insert(outputs.end(), {h_, c_});
    return cast(reshape(concat(outputs, 0), {shape[0] + 2, shape[1], hidden_}), op_[0].dtype());
  }

 private:
  Value input(size_t index, const Shape& shape) const {
    return reshape(cast(op_[index], arithmetic_dtype(op_[0].dtype())), shape);
  }

  Value part(Value gates, int64_t number, int64_t count = 1) const {
    return slice_axis(gates, 1, number * hidden_, count * hidden_);
  }

  Value recur(Value h, int64_t number, int64_t count) const {
    return matmul(h, part(recurrent_, number, count)) + part(slice_axis(bias_, 0, 1, 1), number, count);
  }

  void step(Value x) {
    if (cell_ <= OnnxCell::Relu) {
      h_ = elementwise(cell_ == OnnxCell::Tanh ? Elementwise::Tanh : Elementwise::Relu, {x + recur(h_, 0, 1)});
    } else if (cell_ == OnnxCell::Lstm) {
      const Value gates = x + recur(h_, 0, 4);
      const auto opened = [&](int64_t number) {
        const Value sum = part(gates, number);
        return sigmoid(op_.flag("peepholes") ? sum + part(input(6, {1, 3 * hidden_}), number) * c_ : sum);
      };
      c_ = opened(2) * c_ + opened(0) * tanh(part(gates, 3));
      h_ = opened(1) * tanh(c_);
    } else {
      const Value gates = sigmoid(part(x, 0, 2) + recur(h_, 0, 2));
      const Value past = cell_ == OnnxCell::Gru ? recur(part(gates, 1) * h_, 2, 1) : part(gates, 1) * recur(h_, 2, 1);
      h_ = (1 - part(gates, 0)) * tanh(part(x, 2) + past) + part(gates, 0) * h_;
    }
  }

  const Lowering& op_;
  OnnxCell cell_;
  int64_t hidden_ = 0;
  int64_t width_ = 0;
  Value recurrent_, bias_, h_, c_;
};

/// (x, W, R, B, h, c, peepholes, lengths), without ONNX's axis of directions, to the outputs of all steps followed by
/// the last h and c. The last two inputs count only if "peepholes" and "ragged" say so.
const OnnxOperator kRecurrentOp{
    "onnx_recurrent", 8, 7, {"cell", "peepholes", "ragged"}, [](Lowering& op) { return Recurrence(op).run(); }};

}  // namespace
}  // namespace hetu
