// What plans derive from weights alone, such as packed matrices. It exists once for all plans and threads of a state.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "compile/derivation.h"
#include "hetu/core/tensor.h"

namespace hetu {

struct Plan;

/// The results of hoisted steps, by what they compute. Each lasts while a plan has such a step.
class DerivedValues {
 public:
  /// Call it with the state locked for writing, before those states change. `keys` are sorted.
  void note_writes(std::span<const StateKey> keys);
  void note_writes_of_all();

  /// From now on that state may change unnoticed, so each run derives from it anew.
  void note_exposure(StateKey key);

 private:
  friend class Prologue;

  struct Output {
    Tensor tensor;  // only if some plan keeps it, and then while it is in use
    std::atomic<bool> current = false;
    bool renewed = false;  // whether some plan's commit writes it, and so needs its memory even while it is stale
  };

  /// A step. Its derivation has the `number`s of other entries in the place of steps.
  struct Entry {
    Derivation derivation;
    size_t number = 0;
    std::vector<Entry*> parents;
    std::vector<Output> outputs;
    std::atomic<int> plans = 0;
    bool exposed = false;
    bool reached = false;  // by the latest `visit_dependents`
  };

  Entry& acquire(Derivation derivation, std::vector<Entry*> parents);
  void release(Entry& entry);
  template <class IsSource, class Visit>
  void visit_dependents(const IsSource& is_source, const Visit& visit);
  template <class IsWritten>
  void make_stale(const IsWritten& is_written);

  std::mutex mutex_;
  std::map<size_t, Entry> entries_;  // by number, so each follows its parents
  std::unordered_multimap<size_t, Entry*> by_hash_;
  std::set<StateKey> exposed_;
  size_t next_number_ = 0;
  size_t tensor_count_ = 0;
};

/// The hoisted steps of one plan, whose results it shares with other plans.
class Prologue {
 public:
  /// What one caller reuses from run to run.
  struct Scratch {
    std::vector<bool> needed;  ///< By step.
    std::vector<Tensor> tensors;
  };

  /// Takes the plan's derivations. `values` must outlive it.
  Prologue(Plan& plan, DerivedValues& values);
  Prologue(const Prologue&) = delete;
  Prologue& operator=(const Prologue&) = delete;
  ~Prologue();

  /// Sets the `bases` of the derived regions. If some are stale, `run` must then carry out the steps that are
  /// `scratch.needed`, and wait for them. Other threads wait for it meanwhile.
  template <class Run>
  // NOLINTNEXTLINE(misc-no-recursion): as deep as loops nest
  void provide(std::span<char*> bases, Scratch& scratch, const Run& run) const {
    if (bind_if_current(bases)) return;
    std::unique_lock lock(values_.mutex_);
    const bool shares = prepare(bases, scratch);
    if (!shares) lock.unlock();
    run();
    if (shares) publish();
  }

  /// Call it once the plan's commit has written the state, and with it the derived regions that are `in_commit`.
  void renew() const;

  /// Of the results that no other plan shares.
  size_t own_bytes() const;

 private:
  using Entry = DerivedValues::Entry;

  /// A derived region, and the step that writes it.
  struct Kept {
    size_t region;
    size_t step;
    DerivedValues::Output* output;
    TensorType type;
    const NodeData* node;
    bool in_commit;
  };

  /// That `step` reads what `writer` leaves in the arena.
  struct Read {
    size_t step;
    size_t writer;
  };

  void add_step(const Plan& plan, Derivation derivation);
  void release_all();
  bool bind_if_current(std::span<char*> bases) const;
  bool prepare(std::span<char*> bases, Scratch& scratch) const;
  void publish() const;

  DerivedValues& values_;
  std::vector<Entry*> entries_;  // by step
  std::vector<Kept> kept_;
  std::vector<Read> reads_;  // in the order of their steps
};

}  // namespace hetu
