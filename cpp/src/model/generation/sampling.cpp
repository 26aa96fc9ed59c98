#include "model/generation/sampling.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace hetu {
namespace {

// Tokens that are less likely than this, beside the likeliest, add nothing to a sum of floats.
constexpr double kNegligible = 1e-10;

struct Candidate {
  int64_t id;
  double weight;
};

/// NaN if any is.
float largest_logit(std::span<const float> logits) {
  const float* values = logits.data();
  float largest = -HUGE_VALF;
  int unordered = 0;
#pragma omp simd reduction(max : largest) reduction(| : unordered)
  for (size_t i = 0; i < logits.size(); ++i) {
    largest = values[i] > largest ? values[i] : largest;
    unordered |= std::isnan(values[i]) ? 1 : 0;
  }
  return unordered != 0 ? NAN : largest;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// How many of the first candidates it takes to have more than `weight`.
size_t count_exceeding(const std::vector<Candidate>& candidates, double weight) {
  size_t count = 0;
  while (count < candidates.size() && weight >= 0) weight -= candidates[count++].weight;
  return count;
}

}  // namespace

void check_sampling(const Sampling& sampling) {
  const auto require_that = [](bool holds, std::string_view name, auto value, std::string_view range) {
    require(holds, ErrorKind::Value, "{} is {}, but must be {}", name, value, range);
  };
  const auto& [penalty, temperature, top_k, top_p, min_p, seed, stop] = sampling;
  require_that(penalty > 0 && std::isfinite(penalty), "repetition_penalty", penalty, "above 0");
  require_that(temperature >= 0 && std::isfinite(temperature), "temperature", temperature, "finite, and 0 or more");
  require_that(top_k >= 0, "top_k", top_k, "0 or more");
  require_that(top_p > 0 && top_p <= 1, "top_p", top_p, "above 0 and at most 1");
  require_that(min_p >= 0 && min_p <= 1, "min_p", min_p, "from 0 to 1");
}

int64_t draw_token(std::span<float> logits, const std::vector<int64_t>& sequence, const Sampling& sampling,
                   std::mt19937_64& random) {
  if (const auto penalty = static_cast<float>(sampling.repetition_penalty); penalty != 1) {
    for (const int64_t id : std::set(sequence.begin(), sequence.end())) {
      float& logit = logits[static_cast<size_t>(id)];
      logit = logit > 0 ? logit / penalty : logit * penalty;
    }
  }
  const float largest = largest_logit(logits);
  require(std::isfinite(largest), ErrorKind::Value, "the model's logits after {} tokens are not finite",
          sequence.size());
  if (sampling.temperature == 0) return std::ranges::find(logits, largest) - logits.begin();

  std::vector<Candidate> candidates;
  const double least = largest + sampling.temperature * std::log(kNegligible);
  for (size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] < least) continue;
    candidates.push_back(
        {static_cast<int64_t>(id), std::exp(static_cast<float>((logits[id] - largest) / sampling.temperature))});
  }
  const auto likelier = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
  };
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, likelier);
    candidates.resize(static_cast<size_t>(sampling.top_k));
  }
  if (sampling.top_p < 1) {
    // Those that together cannot make up what is left out need no sorting.
    const double total = total_weight(candidates);
    const double small = std::min(total * (1 - sampling.top_p) / static_cast<double>(candidates.size()), 1.0);
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < small; });
    std::ranges::sort(candidates, likelier);
    candidates.resize(count_exceeding(candidates, total * sampling.top_p));
  }
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < sampling.min_p; });
  const double uniform = static_cast<double>(random() >> 11) * 0x1p-53;
  return candidates[count_exceeding(candidates, uniform * total_weight(candidates)) - 1].id;
}

}  // namespace hetu
