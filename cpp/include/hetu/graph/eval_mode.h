// Parts of a graph that stay in inference mode while the rest trains.
#pragma once

namespace hetu {

/// While it lives, the dropout, attention and batch norm that this thread makes get the attribute "eval". They then
/// compute as in inference in every run: nothing is dropped, and running statistics are read and not moved. Gradients
/// flow through them as ever. The innermost one decides, so `EvalMode(false)` makes an exception.
class EvalMode {
 public:
  explicit EvalMode(bool enabled = true);
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;
  ~EvalMode();

 private:
  bool outer_;
};

/// Switches that mode for this thread, and returns what it was.
bool set_eval_mode(bool enabled);

}  // namespace hetu
