#include "io/initial_value.h"

#include <atomic>
#include <mutex>

#include "core/parallel.h"
#include "io/spill.h"

namespace hetu {

/// A forked child takes it over from a thread that did not survive the fork.
class ForkSafeMutex {
 public:
  void lock() {
    const int process = fork_generation();
    while (holder_.exchange(process) == process) holder_.wait(process);
  }

  void unlock() {
    holder_ = kNobody;
    holder_.notify_one();
  }

 private:
  static constexpr int kNobody = -1;

  std::atomic<int> holder_{kNobody};
};

struct InitialValue::Held {
  void move_aside() {
    if (!lent) return;
    const Tensor in_file = spill(tensor);
    tensor = in_file.defined() ? in_file : tensor.copy_to(cpu());
    spilled = in_file.defined();
    lent = lendable = false;
  }

  ForkSafeMutex mutex;
  Tensor tensor;
  bool lendable = true;
  bool lent = false;
  bool spilled = false;
};

InitialValue::Loan::Loan(std::shared_ptr<Held> held) : tensor(held->tensor), held_(std::move(held)) {
  held_->lent = true;
}

InitialValue::Loan::~Loan() {
  const std::scoped_lock lock(held_->mutex);
  held_->lent = false;
}

void InitialValue::Loan::keep() const {
  const std::scoped_lock lock(held_->mutex);
  held_->move_aside();
}

InitialValue::InitialValue(const Tensor& tensor) {
  if (!tensor.defined()) return;
  held_ = std::make_shared<Held>();
  held_->tensor = tensor;
}

Tensor InitialValue::tensor() const {
  if (!held_) return {};
  const std::scoped_lock lock(held_->mutex);
  held_->move_aside();
  held_->lendable = false;
  return held_->tensor;
}

void InitialValue::read(const std::function<void(const Tensor&)>& use) const {
  const std::scoped_lock lock(held_->mutex);
  use(held_->tensor);
  if (held_->spilled) drop_pages(held_->tensor);
}

void InitialValue::move_to_disk() const {
  const std::scoped_lock lock(held_->mutex);
  // What is lent moves aside when it has to.
  const Tensor in_file = held_->lent || held_->spilled ? Tensor() : spill(held_->tensor);
  if (!in_file.defined()) return;
  held_->tensor = in_file;
  held_->spilled = true;
  held_->lendable = false;
}

std::shared_ptr<InitialValue::Loan> InitialValue::lend(const TensorType& type) const {
  if (!held_) return nullptr;
  const std::scoped_lock lock(held_->mutex);
  return held_->lendable && !held_->lent && held_->tensor.type() == type ? std::make_shared<Loan>(held_) : nullptr;
}

}  // namespace hetu
