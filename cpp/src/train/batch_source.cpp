#include "train/batch_source.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/philox.h"

namespace hetu {

BatchSource::BatchSource(Dataloader loader, const Batching& batching)
    : loader_(std::move(loader)), batching_(batching), rows_per_sample_(batching.rows_per_sample(loader_)) {
  loader_.use_->batch_num = batching.batch_num();
}

int64_t BatchSource::rows_of_sample(int64_t sample) const {
  return std::min(rows_per_sample_, loader_.rows() - sample * rows_per_sample_);
}

int64_t BatchSource::sample_at(const BatchSpan& span, int64_t index) const {
  const int64_t place = span.first.samples + index * span.stride;
  return in_order(span.first) ? place : order_[static_cast<size_t>(place)];
}

// Only the last sample can be short, and only where nothing is shuffled, so that it also comes last.
int64_t BatchSource::row_count(const BatchSpan& span) const {
  if (span.count == 0) return 0;
  return (span.count - 1) * rows_per_sample_ + rows_of_sample(span.first.samples + (span.count - 1) * span.stride);
}

Tensor BatchSource::batch(EpochPoint point, uint64_t seed) {
  Tensor rows = peek(point, seed);
  if (in_order(point)) return rows;
  spare_ = 1 - spare_;
  requested_ = {batching_.own_batch(batching_.after(point)), seed};
  stream_->call([](void* source) {
    auto& self = *static_cast<BatchSource*>(source);
    self.gather(self.requested_, self.buffers_[self.spare_]);
  }, this);
  return rows;
}

Tensor BatchSource::peek(EpochPoint point, uint64_t seed) {
  const Tensor& data = loader_.data();
  const BatchSpan span = batching_.own_batch(point);
  if (in_order(point)) return data.rows(span.count > 0 ? span.first.samples * rows_per_sample_ : 0, row_count(span));

  if (!stream_) {
    order_.resize(static_cast<size_t>(batching_.samples));
    for (Buffer& buffer : buffers_)
      buffer.rows = Tensor::empty(data.rows(0, loader_.batch_size()).shape(), data.dtype());
    stream_ = create_stream(cpu());
  }
  stream_->synchronize();
  gather({span, seed}, buffers_[spare_]);
  return buffers_[spare_].rows.rows(0, row_count(span));
}

std::vector<int64_t> BatchSource::rows_of(EpochPoint point, uint64_t seed) {
  const BatchSpan span = batching_.own_batch(point);
  peek(point, seed);
  if (!in_order(point)) arrange({span, seed});
  std::vector<int64_t> rows;
  for (int64_t index = 0; index < span.count; ++index) {
    const int64_t sample = sample_at(span, index);
    for (int64_t row = 0; row < rows_of_sample(sample); ++row) rows.push_back(sample * rows_per_sample_ + row);
  }
  return rows;
}

// Fisher and Yates's shuffle. It depends on the seed, the epoch and the count of samples alone, so labels follow their
// inputs, and all replicas have one order.
void BatchSource::arrange(const Stamp& batch) {
  const EpochPoint& point = batch.span.first;
  const Stamp epoch{{{point.epoch, 0, point.blocks}, 0}, batch.seed};
  if (order_holds_ == epoch) return;
  order_holds_ = {};
  const RandomSequence sequence(batch.seed, RandomUse::Shuffle, 0, static_cast<uint64_t>(point.epoch));
  const auto blocks = static_cast<size_t>(point.blocks);
  const size_t length = order_.size() / blocks;
  std::iota(order_.begin(), order_.end(), 0);
  for (size_t i = 1; batching_.shuffles && i < length; ++i) {
    const PhiloxWords words = sequence.block(i);
    std::swap(order_[i], order_[((uint64_t{words[1]} << 32) | words[0]) % (i + 1)]);
  }
  for (size_t place = length * blocks; blocks > 1 && place-- > 0;) {
    order_[place] = order_[place / blocks] + static_cast<int64_t>(place % blocks * length);
  }
  order_holds_ = epoch;
}

// Stamps are set last, so a child that was forked in between does the work again.
void BatchSource::gather(const Stamp& batch, Buffer& buffer) {
  if (buffer.holds == batch) return;
  buffer.holds = {};
  arrange(batch);
  const size_t row_bytes = loader_.data().bytes() / static_cast<size_t>(loader_.rows());
  const size_t sample_bytes = row_bytes * static_cast<size_t>(rows_per_sample_);
  const auto* from = static_cast<const char*>(loader_.data().data());
  auto* to = static_cast<char*>(buffer.rows.data());
  for (int64_t index = 0; index < batch.span.count && row_bytes > 0; ++index, to += sample_bytes) {
    const int64_t sample = sample_at(batch.span, index);
    std::memcpy(to, from + static_cast<size_t>(sample) * sample_bytes,
                static_cast<size_t>(rows_of_sample(sample)) * row_bytes);
  }
  buffer.holds = batch;
}

}  // namespace hetu
