// A decoder's model, and the caches that it runs over.
#pragma once

#include <mutex>

#include "hetu/runtime/model.h"

namespace hetu {

/// One sequence's place in a cache.
struct CacheSpan {
  int64_t start = 0;
  int64_t length = 0;  ///< The slots that are filled.
};

/// The model with variables for its caches, which each run appends to.
class KeyValueCache {
 public:
  KeyValueCache(const Model& model, int64_t slots);

  int64_t slots() const { return slots_; }

  /// Reads the next `ids` of one sequence, in chunks. Returns the logits after the last, or after each.
  Tensor read(std::span<const int64_t> ids, CacheSpan& span, bool wants_all, void (*poll)());

  /// Reads one id for each of the sequences. The first rows of the result are their logits.
  Tensor step(std::span<const int64_t> ids, std::span<CacheSpan* const> spans, void (*poll)());

 private:
  /// The feeds for `batch` sequences of `length` ids. What is left as it starts is padding.
  struct Batch {
    Batch(int64_t batch, int64_t length, int64_t wanted_count);
    void put(int64_t row, std::span<const int64_t> tokens, const CacheSpan& span) const;

    Tensor ids, positions, wanted, starts, lengths, slots;
  };

  std::vector<Feed> feeds_of(const Batch& batch) const;
  Tensor run(const Batch& batch, void (*poll)());

  int64_t slots_;
  std::vector<Node> fed_;
  Executor executor_;
  bool has_planned_chunks_ = false;
};

class DecoderGraph {
 public:
  explicit DecoderGraph(Model given);

  /// Throws unless the model can read all of them.
  void check(std::span<const int64_t> ids, std::string_view name) const;

  /// The one that was last given back, if it is large enough: it has its plans already.
  std::unique_ptr<KeyValueCache> take_cache(int64_t slots);
  void give_back(std::unique_ptr<KeyValueCache> cache);

  const Model model;
  int64_t context = 0;
  int64_t vocabulary = 0;
  std::vector<int64_t> stop_tokens;

 private:
  std::mutex mutex_;
  std::unique_ptr<KeyValueCache> idle_;
};

}  // namespace hetu
