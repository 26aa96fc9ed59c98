#pragma once

// A step that takes several runs adds up a large table's gradients in a dense sum, but visits only the rows that they
// have met. The runs that need the list of those rows get it as a further feed.

#include <mutex>

#include "runtime/variable_store.h"

namespace hetu {

class AccumulatedRows {
 public:
  /// Finds the sums of tables among `order`.
  void find(const std::vector<Node>& order, VariableStore& store);

  /// The states that mark the rows, in the order of the feeds.
  std::vector<StateKey> keys() const;

  /// The next run's lists, padded with -1 to lengths that seldom grow.
  void list(std::vector<Tensor>& lists, VariableStore& store);

 private:
  struct Sum {
    StateKey marks;
    int64_t needed_from;  ///< Earlier runs of a step only add to the sum.
    std::shared_ptr<DynamicTable> table;
    std::shared_ptr<ChangedRows> written;
    int64_t capacity = 0;
  };

  static std::vector<int64_t> marked_rows(const Sum& sum, const VariableStore& store);

  std::mutex mutex_;
  std::vector<Sum> sums_;
};

}  // namespace hetu
