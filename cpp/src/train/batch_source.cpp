#include "train/batch_source.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/philox.h"

namespace hetu {

int64_t BatchSource::row_count(int64_t batch) const {
  return std::min(loader_.batch_size(), loader_.rows() - first_row(batch));
}

Tensor BatchSource::batch(int64_t number, uint64_t seed) {
  Tensor rows = peek(number, seed);
  if (!stream_) return rows;
  requested_ = {number + 1, seed};
  stream_->call(
      [](void* self) { static_cast<BatchSource*>(self)->gather(static_cast<BatchSource*>(self)->requested_); }, this);
  return rows;
}

Tensor BatchSource::peek(int64_t number, uint64_t seed) {
  const Tensor& data = loader_.data();
  if (!loader_.options().shuffle) return data.rows(first_row(number), row_count(number));

  if (!stream_) {
    permutation_.resize(static_cast<size_t>(loader_.rows()));
    for (Buffer& buffer : buffers_)
      buffer.rows = Tensor::empty(data.rows(0, loader_.batch_size()).shape(), data.dtype());
    stream_ = create_stream(cpu());
  }
  stream_->synchronize();
  gather({number, seed});
  return buffers_[static_cast<size_t>(number % 2)].rows.rows(0, row_count(number));
}

// Fisher and Yates's shuffle. It depends on the seed, the epoch and the length alone, so labels follow their inputs.
void BatchSource::shuffle(Stamp epoch) {
  if (permutation_holds_ == epoch) return;
  permutation_holds_ = {};
  const RandomSequence sequence(epoch.seed, RandomUse::Shuffle, 0, static_cast<uint64_t>(epoch.number));
  std::iota(permutation_.begin(), permutation_.end(), 0);
  for (size_t i = 1; i < permutation_.size(); ++i) {
    const PhiloxWords words = sequence.block(i);
    std::swap(permutation_[i], permutation_[((uint64_t{words[1]} << 32) | words[0]) % (i + 1)]);
  }
  permutation_holds_ = epoch;
}

// Stamps are set last, so a child that was forked in between does the work again.
void BatchSource::gather(Stamp batch) {
  Buffer& buffer = buffers_[static_cast<size_t>(batch.number % 2)];
  if (buffer.holds == batch) return;
  buffer.holds = {};
  shuffle({batch.number / loader_.batch_num(), batch.seed});
  const size_t row_bytes = loader_.data().bytes() / permutation_.size();
  const auto* from = static_cast<const char*>(loader_.data().data());
  auto* to = static_cast<char*>(buffer.rows.data());
  const auto rows =
      std::span(permutation_)
          .subspan(static_cast<size_t>(first_row(batch.number)), static_cast<size_t>(row_count(batch.number)));
  for (size_t i = 0; i < rows.size() && row_bytes > 0; ++i) {
    std::memcpy(to + i * row_bytes, from + static_cast<size_t>(rows[i]) * row_bytes, row_bytes);
  }
  buffer.holds = batch;
}

}  // namespace hetu
