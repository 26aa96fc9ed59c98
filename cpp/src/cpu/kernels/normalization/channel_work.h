// Batch, group and instance norm are one computation on channels-last images: sums for each channel, a little work for
// each group of channels, and then a map of each element. A batch norm has one sample, and a group for each channel.
#pragma once

#include <algorithm>

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// Some rows of one sample, and who works on them.
struct ChannelPiece {
  int part;
  int64_t sample;
  Range rows;
};

/// Each sample as a matrix whose rows hold `fold` pixels, so that few channels still fill vectors, and how the samples
/// are shared out.
class ChannelWork {
 public:
  ChannelWork(const KernelSpec& spec, WorkspaceLayout& layout);

  /// Calls `visit(piece, its number)` for each.
  template <class Visit>
  void for_pieces(const Visit& visit) const {
    parallel_parts(parts, [&](int part) {
      const Range share = share_of(samples * pieces_, part, parts);
      for (int64_t number = share.begin; number < share.end; ++number)
        visit({part, number / pieces_, share_of(rows, static_cast<int>(number % pieces_), pieces_)}, number);
    });
  }

  /// Calls `add(piece, sums)` with two rows of zeros, then `conclude(sample, groups, sums)`, and then `map(piece)`. A
  /// thread with whole samples does all three on one while that is in its cache.
  template <class Add, class Conclude, class Map>
  void run(const Launch& launch, const Add& add, const Conclude& conclude, const Map& map) const {
    const auto sums_at = [&](int64_t slot) { return sums_.in(launch) + slot * sums_stride_; };
    const auto start = [&](const ChannelPiece& piece, int64_t slot) {
      std::fill_n(sums_at(slot), 2 * width, 0);
      add(piece, sums_at(slot));
    };
    if (pieces_ == 1) {
      for_pieces([&](const ChannelPiece& piece, int64_t /*number*/) {
        start(piece, piece.part);
        conclude(piece.sample, Range{0, groups}, sums_at(piece.part));
        map(piece);
      });
      return;
    }
    for_pieces(start);
    parallel_for(groups, concluding_parts_, [&](Range some) {
      for (int64_t sample = 0; sample < samples; ++sample) conclude(sample, some, sums_at(sample * pieces_));
    });
    for_pieces([&](const ChannelPiece& piece, int64_t /*number*/) { map(piece); });
  }

  /// Within `conclude`, calls `visit(first sum, second sum, count of their rows)` for all that were made of a channel.
  template <class Visit>
  void for_sums(const double* sums, int64_t channel, const Visit& visit) const {
    for (const double count : piece_rows_) {
      for (int64_t column = channel; column < width; column += channels)
        visit(sums[column], sums[width + column], count);
      sums += sums_stride_;
    }
  }

  /// Calls `visit(first element, rows)` for runs of at most `step` of a piece's rows.
  template <class Visit>
  void for_runs(const ChannelPiece& piece, Range some, int64_t step, const Visit& visit) const {
    for (int64_t top = some.begin; top < some.end; top += step)
      visit(place_of(piece, top), simd::Rows{std::min(step, some.end - top), width});
  }

  /// Calls `visit(rows)` for runs from the last to the first. The kernel before left the end in the cache, and the map
  /// will find the start there.
  template <class Visit>
  static void backwards(Range rows, int64_t step, const Visit& visit) {
    for (int64_t end = rows.end; end > rows.begin; end -= step) visit(Range{std::max(end - step, rows.begin), end});
  }

  int64_t place_of(const ChannelPiece& piece, int64_t row) const { return (piece.sample * rows + row) * width; }

  /// From `count` rows with a number for each channel, to rows with one for each column.
  template <class T>
  void repeat(T* to, const T* from, int64_t count) const {
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t pixel = 0; pixel < fold; ++pixel) to = std::copy_n(from + row * channels, channels, to);
    }
  }

  Range channels_of(int64_t group) const { return {group * group_size, (group + 1) * group_size}; }
  double elements_of_group() const { return static_cast<double>(rows * fold * group_size); }

  int64_t samples;
  int64_t channels;
  int64_t groups;
  int64_t group_size;
  int64_t fold;
  int64_t rows;
  int64_t width;
  int64_t tile_rows;  ///< As many as an activation takes at once.
  int parts;

 private:
  int pieces_;  // of each sample
  int concluding_parts_;
  std::vector<double> piece_rows_;
  int64_t sums_stride_;
  WorkspaceLayout::Array<double> sums_;
};

}  // namespace hetu::cpu_kernels
