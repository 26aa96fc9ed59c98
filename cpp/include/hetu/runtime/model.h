// Model files: a graph and its state in one file, which runs without the program that built it.
#pragma once

#include "hetu/runtime/executor.h"

namespace hetu {

/// How a model file holds the matrices that only lookups and bags read.
enum class TableFormat : uint8_t { AsTrained, Int8 };

/// Writes what `outputs` need, with the executor's current values, to a file that replaces the old one atomically.
///
/// The graph is cut at `inputs`, which may be any nodes but must cover each placeholder and loader that is left. With a
/// training node among the outputs the file also holds its optimizer, schedule and random state. Devices are left out.
void export_model(const Executor& executor, const std::filesystem::path& path, const std::vector<Node>& inputs,
                  const std::vector<Node>& outputs, TableFormat tables = TableFormat::AsTrained);

/// A model that was loaded from a file. Threads may share one: calls overlap, and training steps take turns.
class Model {
 public:
  using Input = std::variant<Tensor, CsrMatrix>;

  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  /// The outputs that have a value, on the host, in inference mode. The inputs may have any sizes that the graph takes.
  std::vector<Tensor> operator()(const std::vector<Input>& inputs, void (*poll)() = nullptr) const;

  /// The same outputs from one training step, as they were before its update. `poll` is that of `RunOptions`.
  std::vector<Tensor> train(const std::vector<Input>& inputs, void (*poll)() = nullptr);

  std::vector<std::string> input_names() const;

  /// Its graph, and the executor that holds its state, with which others can share that.
  const std::vector<Node>& inputs() const;
  const std::vector<Node>& outputs() const;
  const Executor& executor() const;

  /// Whether it was exported with a training node. Without one, `train` and the next three throw.
  bool has_optimizer() const;

  /// That of the first training node.
  double learning_rate() const;
  void set_learning_rate(double rate);

  /// Calls `step` of each schedule. One that waits for a plateau needs `metric`.
  void step_schedules(std::optional<double> metric = {});

  /// Takes the weights of a checkpoint of the program that exported it. Of deltas it reads only those that it lacks.
  /// Calls on other threads go on meanwhile, and each sees the old weights or the new. If it throws, nothing has
  /// changed.
  void update(const std::filesystem::path& checkpoint);

  /// Host copies of the variables and running statistics.
  StateDict state_dict() const;

  /// Exports it again, as it now is.
  void save(const std::filesystem::path& path) const;

  struct Parts;
  explicit Model(std::unique_ptr<Parts> parts);

 private:
  std::unique_ptr<Parts> parts_;
};

/// Checks the whole file, and runs no code from it. The seed is the file's unless `options` has one.
Model load_model(const std::filesystem::path& path, const ExecutorOptions& options = {});

}  // namespace hetu
