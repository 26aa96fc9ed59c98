// cuDNN's operation graphs, as the emulator notes them down and computes them.
#pragma once

#include <cstring>

#include "cudnn_support.h"

namespace emulator {

/// The attributes that were set on one of the backend API's descriptors.
struct Descriptor {
  using Name = cudnnBackendAttributeName_t;
  using Shared = std::shared_ptr<const Descriptor>;

  template <class T>
  std::vector<T> list(Name name) const {
    const auto found = values.find(name);
    std::vector<T> items(found != values.end() ? found->second.size() / sizeof(T) : 0);
    if (!items.empty()) std::memcpy(static_cast<void*>(items.data()), found->second.data(), items.size() * sizeof(T));
    return items;
  }

  template <class T>
  T get(Name name, T otherwise = {}) const {
    const std::vector<T> items = list<T>(name);
    return items.empty() ? otherwise : items[0];
  }

  /// Null if it is not set.
  const Descriptor* child(Name name) const { return children.contains(name) ? children.at(name).at(0).get() : nullptr; }

  cudnnBackendDescriptorType_t type;
  std::map<Name, std::string> values;
  std::map<Name, std::vector<Shared>> children;
  Shared graph;  ///< What a heuristic, an engine, its configuration or a plan is for.
};

/// One execution of an operation graph. It checks the pointers and reads the host's scalars at once.
class GraphRun {
 public:
  GraphRun(Descriptor::Shared graph, const Descriptor& variant_pack);

  const std::vector<Access>& accesses() const { return accesses_; }
  void compute() const;

 private:
  class Interpreter;

  void visit(const Descriptor& descriptor, const Descriptor& operation);
  void note(const Descriptor& tensor);

  Descriptor::Shared graph_;

  // By a tensor's id.
  std::map<int64_t, void*> pointers_;
  std::map<int64_t, const Descriptor*> tensors_;
  std::map<int64_t, const Descriptor*> producers_;
  std::map<int64_t, Array> in_memory_;
  std::map<int64_t, Values> by_value_;

  std::vector<Access> accesses_;
};

}  // namespace emulator
