#pragma once

#include <mutex>

#include "compile/plan.h"

namespace hetu {

/// A run guesses the shapes that it will receive. If it guessed wrong it starts anew with another plan, in which the
/// effects that have happened must not happen again. This holds their results.
class Journal {
 public:
  void clear() { entries_.clear(); }

  /// The run starts anew.
  void rewind();

  /// Writes the step's outputs, which are the last of `arguments`, if it has happened already.
  bool recall(const Plan& plan, const Step& step, std::span<void* const> arguments);
  void record(const Plan& plan, const Step& step, std::span<void* const> arguments);

 private:
  struct Entry {
    const NodeData* node;
    const Primitive* primitive;
    std::vector<Tensor> outputs;
    bool passed = true;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace hetu
