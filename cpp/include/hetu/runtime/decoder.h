// Generating tokens with a decoder-only language model, over a key-value cache: see docs/generation.md.
#pragma once

#include "hetu/runtime/model.h"

namespace hetu {

/// The filters apply in this order.
struct Sampling {
  double repetition_penalty = 1;  ///< Divides the positive logits of tokens that have come, and multiplies the others.
  double temperature = 1;         ///< 0 takes the likeliest token.
  int64_t top_k = 0;              ///< 0 keeps all.
  double top_p = 1;
  double min_p = 0;  ///< Drops tokens that are less than this share as likely as the likeliest.

  std::optional<uint64_t> seed;  ///< By default, each generation has another one that follows from `default_seed()`.
  std::optional<std::vector<int64_t>> stop;  ///< The last token of a sequence is one of these; by default the model's.
};

struct Token {
  size_t prompt;  ///< The number of the one that it continues.
  int64_t id;
};

/// Computes each token when it is asked for. It may outlive its decoder.
class Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// Nothing once all prompts have ended. `poll` is that of `RunOptions`.
  std::optional<Token> next(void (*poll)() = nullptr);

 private:
  friend class Decoder;
  class Progress;

  explicit Generation(std::unique_ptr<Progress> progress);

  std::unique_ptr<Progress> progress_;
};

/// Threads may share one. Each generation has a cache of its own, and all read the same weights.
class Decoder {
 public:
  /// Throws unless the model has the inputs and outputs of a decoder.
  explicit Decoder(Model model);

  /// A sequence also ends when it has filled the context. The prompts are checked at once.
  Generation generate(std::vector<std::vector<int64_t>> prompts, int64_t max_new_tokens,
                      const Sampling& sampling = {}) const;

  /// f32[ids, vocabulary]: the logits of the token that follows each of `ids`.
  Tensor logits(const std::vector<int64_t>& ids, void (*poll)() = nullptr) const;

  /// The most tokens of a sequence.
  int64_t context() const;
  int64_t vocabulary() const;
  const std::vector<int64_t>& stop_tokens() const;

  /// Writes a model file, which `Decoder(load_model(path))` opens.
  void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<class DecoderGraph> graph_;
};

}  // namespace hetu
