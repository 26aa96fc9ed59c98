// Optimizers. A dense gradient first becomes g + l2reg * p. A row-sparse one gets no l2reg, its repeated rows are
// summed, and but for momentum only its rows move.
#pragma once

#include "hetu/graph/node.h"
#include "hetu/train/schedules.h"

namespace hetu {

/// A number or a schedule.
struct LearningRate {
  LearningRate(double rate) : schedule(std::make_shared<FixedScheduler>(rate)) {}
  template <std::derived_from<Scheduler> T>
  LearningRate(std::shared_ptr<T> schedule) : schedule(std::move(schedule)) {}

  std::shared_ptr<Scheduler> schedule;
};

struct OptimizerSettings;

/// Makes training nodes. Copies share their learning rate, and so do the nodes, which may outlive them.
class Optimizer {
 public:
  /// The node that moves `variables` against the gradient of `loss`; by default, all trainable ones that it reaches.
  Node minimize(const Node& loss, const std::vector<Node>& variables = {}, const Site& site = {}) const;

  /// The node that moves each of `variables` against its entry of `gradients`.
  Node apply_gradients(const std::vector<Node>& gradients, const std::vector<Node>& variables,
                       const Site& site = {}) const;

  double learning_rate() const;
  void set_learning_rate(const LearningRate& rate);

 protected:
  Optimizer(std::shared_ptr<OptimizerSettings> settings, const LearningRate& rate, double l2reg);

 private:
  std::shared_ptr<OptimizerSettings> settings_;
};

class SGDOptimizer : public Optimizer {
 public:
  explicit SGDOptimizer(const LearningRate& rate = 0.01, double l2reg = 0);
};

class MomentumOptimizer : public Optimizer {
 public:
  explicit MomentumOptimizer(const LearningRate& rate = 0.01, double momentum = 0.9, bool nesterov = false,
                             double l2reg = 0);
};

class AdaGradOptimizer : public Optimizer {
 public:
  explicit AdaGradOptimizer(const LearningRate& rate = 0.01, double initial_accumulator_value = 0, double eps = 1e-7,
                            double l2reg = 0);
};

class AdamOptimizer : public Optimizer {
 public:
  explicit AdamOptimizer(const LearningRate& rate = 0.01, double beta1 = 0.9, double beta2 = 0.999,
                         double epsilon = 1e-7, double l2reg = 0);
};

/// The trainable variables that `outputs` depend on, depth first.
std::vector<Node> trainable_variables(const std::vector<Node>& outputs);

}  // namespace hetu
