#pragma once

#include <random>

#include "hetu/runtime/decoder.h"

namespace hetu {

void check_sampling(const Sampling& sampling);

/// The token that follows `sequence`. It changes `logits`.
int64_t draw_token(std::span<float> logits, const std::vector<int64_t>& sequence, const Sampling& sampling,
                   std::mt19937_64& random);

}  // namespace hetu
