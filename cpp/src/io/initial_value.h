#pragma once

#include <functional>
#include <memory>

#include "hetu/core/tensor.h"

namespace hetu {

/// The value that a state starts from in every executor. Copies share it, and its methods are safe on any thread.
///
/// So that weights are in memory once, one executor may borrow that very memory. Before the executor writes there, the
/// value moves aside: a large one to a nameless temporary file, which occupies no memory of the process.
class InitialValue {
  struct Held;

 public:
  class Loan {
   public:
    explicit Loan(std::shared_ptr<Held> held);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    /// Makes `tensor` the borrower's for good, so that it may be written.
    void keep() const;

    const Tensor tensor;

   private:
    std::shared_ptr<Held> held_;
  };

  InitialValue() = default;

  /// Nothing else may write `tensor`, which is on the host, if it is ever to be lent.
  InitialValue(const Tensor& tensor);

  bool defined() const { return held_ != nullptr; }

  /// Memory that will never be lent. Undefined if there is no value.
  Tensor tensor() const;

  /// Lets `use` read the value, but not keep it.
  void read(const std::function<void(const Tensor&)>& use) const;

  /// Moves a large value to the disk now, since it is unlikely to be read again.
  void move_to_disk() const;

  /// Null if it has another type, or if someone else has its memory.
  std::shared_ptr<Loan> lend(const TensorType& type) const;

 private:
  std::shared_ptr<Held> held_;
};

}  // namespace hetu
