// Optimizers. A dense gradient first becomes g + l2reg * p. A row-sparse one gets no l2reg, its repeated rows are
// summed, and but for momentum only its rows move.
#pragma once

#include <map>

#include "hetu/core/state_dict.h"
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

/// Settings that replace an optimizer's for some of the variables that it trains.
struct ParameterGroup {
  std::vector<Node> variables;
  std::optional<LearningRate> learning_rate;
  double lr_scale = 1;                 ///< Multiplies the rate, the group's own or the optimizer's.
  std::optional<double> weight_decay;  ///< As AdamW's, with any optimizer.
  std::optional<double> l2reg;
};

struct StepOptions {
  /// Gradients whose global norm is larger are all scaled down to it.
  std::optional<double> clip_norm;

  /// The runs that make one step. The last of them updates, by the mean of their gradients.
  int64_t accumulate = 1;

  std::vector<ParameterGroup> groups;

  /// One number for each batch, such as its count of tokens. A step follows the mean of its runs', replicas' and 1f1b
  /// micro-batches' gradients by these weights. A batch of weight 0 adds nothing, even if its gradient is NaN.
  std::optional<Node> weight;
};

/// The variables to train. `{}` leaves the choice to `variables_to_train`, whereas an empty vector is an error.
struct VariableChoice {
  VariableChoice() = default;
  VariableChoice(std::initializer_list<Node> variables) : chosen(variables) {}
  VariableChoice(std::vector<Node> variables) : chosen(std::move(variables)) {}

  std::optional<std::vector<Node>> chosen;
};

struct OptimizerSettings;

/// Makes training nodes. Copies share their learning rate, and so do the nodes, which may outlive them.
class Optimizer {
 public:
  /// The node that moves `variables`, by default `variables_to_train`, against the gradient of `loss`.
  Node minimize(const Node& loss, const VariableChoice& variables = {}, const Site& site = {}) const;
  Node minimize(const Node& loss, const VariableChoice& variables, const StepOptions& options,
                const Site& site = {}) const;

  /// The node that moves each of `variables` against its entry of `gradients`.
  Node apply_gradients(const std::vector<Node>& gradients, const std::vector<Node>& variables,
                       const Site& site = {}) const;
  Node apply_gradients(const std::vector<Node>& gradients, const std::vector<Node>& variables,
                       const StepOptions& options, const Site& site = {}) const;

  /// The constructor's arguments but the rate, by their names.
  const std::map<std::string_view, double>& hyperparameters() const;

  /// Changes one of those. Training nodes copy them, so this throws once there is one.
  void set_hyperparameter(std::string_view name, double value);

  double learning_rate() const;

  /// Both also affect the training nodes made earlier. Once there is one, a number is a rate set by hand: it takes the
  /// schedule's place, and a checkpoint brings it back to a program that has the same schedule.
  void set_learning_rate(const LearningRate& rate);
  void set_learning_rate(double rate);

  /// That number, or null.
  std::shared_ptr<FixedScheduler> rate_set_by_hand() const;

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

/// AdaGrad with one accumulator for each row, which grows by the mean of the row's squares.
class RowWiseAdaGradOptimizer : public Optimizer {
 public:
  explicit RowWiseAdaGradOptimizer(const LearningRate& rate = 0.01, double initial_accumulator_value = 0,
                                   double eps = 1e-7, double l2reg = 0);
};

class AdamOptimizer : public Optimizer {
 public:
  explicit AdamOptimizer(const LearningRate& rate = 0.01, double beta1 = 0.9, double beta2 = 0.999,
                         double epsilon = 1e-7, double l2reg = 0);
};

/// Adam that first multiplies what it moves by 1 - rate * weight_decay.
class AdamWOptimizer : public Optimizer {
 public:
  explicit AdamWOptimizer(const LearningRate& rate = 0.01, double beta1 = 0.9, double beta2 = 0.999,
                          double epsilon = 1e-7, double weight_decay = 0.01, double l2reg = 0);
};

/// The global norm of the gradients that a training node follows, before any clipping, in the shape (1,).
/// If it accumulates, that is the norm of their mean over the step's runs so far.
Node gradient_norm(const Node& training, const Site& site = {});

/// The entries that a checkpoint has for the learning rates of the `training` nodes and their groups.
StateDict schedule_state(const std::vector<Node>& training);

/// Resumes those rates as `Executor::load_checkpoint` does, after checking all of their entries. Other entries of
/// `state` are ignored. With `only_check` it changes nothing.
void load_schedule_state(const std::vector<Node>& training, const StateDict& state, bool only_check = false);

/// Those of the `trainable_variables` that a gradient of `losses` reaches. Throws if there are none.
std::vector<Node> variables_to_train(const std::vector<Node>& losses, const Site& site = {});

/// The trainable variables that `outputs` depend on, depth first.
std::vector<Node> trainable_variables(const std::vector<Node>& outputs);

}  // namespace hetu
